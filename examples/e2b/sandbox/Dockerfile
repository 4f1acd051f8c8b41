FROM public.ecr.aws/docker/library/node:24-bookworm-slim

# Without python3-munkres, matplotlib would bring SciPy and a C++ compiler.
ARG PACKAGES="ca-certificates curl git iproute2 procps sudo python-is-python3 python3-pip python3-venv python3-ipython python3-matplotlib python3-munkres python3-pandas"
RUN apt-get update -o Acquire::Retries=0 \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
 && rm -rf /var/lib/apt/lists/*

# E2B's SDKs expect this user. It takes the id of the base's own.
RUN if id node >/dev/null 2>&1; then userdel --remove node; fi \
 && useradd --uid 1000 --create-home --shell /bin/bash user \
 && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user \
 && chmod 440 /etc/sudoers.d/user

# Debian's pandas and matplotlib need numpy 1, which installing SciPy would otherwise replace.
RUN echo 'numpy<2' >/etc/pip-constraints.txt \
 && printf '[global]\nbreak-system-packages = true\n[install]\nconstraint = /etc/pip-constraints.txt\n' >/etc/pip.conf

# Under a name of its own, the server is not hit by `pkill -9 python`.
COPY runcode /usr/lib/python3/dist-packages/runcode
RUN python3 -m compileall -q /usr/lib/python3/dist-packages/runcode \
 && ln -s /usr/bin/python3 /usr/local/bin/runcode

USER user
WORKDIR /home/user
ENV LANG=C.UTF-8 PATH=/home/user/.local/bin:$PATH
# pip and `npm --global` install here. Python and login shells look here only if the directories exist when they start.
RUN mkdir -p .local/bin "$(python3 -m site --user-site)" && echo 'prefix=/home/user/.local' >.npmrc
CMD ["runcode", "-I", "-m", "runcode"]
