FROM debian:12
RUN printf 0123456789 >/small
COPY --chmod=755 check /
CMD ["sleep", "infinity"]
