FROM debian:12
RUN mkdir -p /d/sub /d/moved && head -c 1M /dev/urandom | tee /d/kept /d/edited /d/first >/dev/null && ln /d/first /d/second
COPY --chmod=755 check /
CMD ["sleep", "infinity"]
