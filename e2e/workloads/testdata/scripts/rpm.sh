# rpm installs and upgrades a package with a file capability. The Dockerfile has done so in a RUN step.

install_tool() {
	rpmbuild --quiet -bb --define '_rpmdir /work' --define 'name late' --define "version $1" /srv/tool.spec >/tmp/rpmbuild.log
	rpm -U "noarch/late-$1-1.noarch.rpm"
	expect "late $1" /opt/late/tool
	check_tool
}

check_tool() {
	expect '/opt/late/tool cap_net_bind_service=ep' getcap /opt/late/tool
	rpm --verify late
}

start() {
	expect '/opt/early/tool cap_net_bind_service=ep' cat /srv/caps-in-build
	expect 'early 1' /opt/early/tool
	install_tool 0
}

step() {
	expect "early-1-1.noarch"$'\n'"late-$(($1 - 1))-1.noarch" rpm -q early late
	check_tool
	install_tool "$1"
}
