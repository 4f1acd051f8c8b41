ARG BASE=workloads
FROM $BASE
ENV LANG=C.UTF-8
RUN useradd --create-home agent && echo 'agent ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/agent

COPY tool.spec /srv/
RUN rpmbuild --quiet -bb --define '_rpmdir /srv/rpms' --define 'name early' --define 'version 1' /srv/tool.spec
RUN rpm -i /srv/rpms/noarch/early-1-1.noarch.rpm && getcap /opt/early/tool >/srv/caps-in-build

USER agent
RUN sudo id -un >/home/agent/sudo-in-build
USER root

COPY scripts /scripts
WORKDIR /work
CMD ["sh", "-c", "exec tini -- sleep infinity 2>/srv/tini-warnings"]
