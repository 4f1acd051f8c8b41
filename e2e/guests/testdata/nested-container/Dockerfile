FROM debian:12
USER nobody
COPY --chmod=755 check /
CMD ["sleep", "infinity"]
