# apt installs and upgrades packages from a repository on the loopback.
export DEBIAN_FRONTEND=noninteractive

# package NAME VERSION DEPENDS
package() {
	local root=build/$1-$2
	mkdir -p "$root"/{DEBIAN,etc,usr/bin}
	printf '%s\n' "Package: $1" "Version: $2" "Depends: $3" 'Architecture: all' 'Maintainer: nobody' 'Description: a test' >"$root/DEBIAN/control"
	echo "/etc/$1.conf" >"$root/DEBIAN/conffiles"
	echo default >"$root/etc/$1.conf"
	printf '#!/bin/sh\necho %s %s\n' "$1" "$2" >"$root/usr/bin/$1"
	printf '#!/bin/sh -e\nid %s >/dev/null 2>&1 || useradd --system %s\necho %s >>/var/lib/%s\n' "$1" "$1" "$2" "$1" >"$root/DEBIAN/postinst"
	chmod 755 "$root/DEBIAN/postinst"
	chmod 2755 "$root/usr/bin/$1"
	ln "$root/usr/bin/$1" "$root/usr/bin/$1-linked"
	dpkg-deb --build "$root" repository >/dev/null
}

install_greeter() {
	package greeter "$1" words
	(cd repository && apt-ftparchive packages . >Packages && touch -d "$1 hours" Packages)
	apt-get update -qq
	apt-get install -y greeter | grep -E '^(Unpacking|Setting up)'
	expect "greeter $1" greeter-linked
	expect '2755 2' stat -c '%a %h' /usr/bin/greeter
	expect "$(seq 0 "$1")" cat /var/lib/greeter
	dpkg --verify greeter words
}

start() {
	serve repository
	rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*proxy*
	echo 'deb [trusted=yes] http://127.0.0.1:8000 ./' >/etc/apt/sources.list
	package words 1 dpkg
	install_greeter 0
	echo edited >/etc/greeter.conf
}

step() {
	install_greeter "$1"
	expect edited cat /etc/greeter.conf
	if [ "$1" = 2 ]; then
		apt-get purge -y --autoremove greeter | grep -E '^(Removing|Purging)'
		refused ls /usr/bin/words /etc/greeter.conf
	fi
}
