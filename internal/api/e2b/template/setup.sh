# Gives an image what E2B gives every template. It runs as root, and a repeat changes nothing.
set -eu

has() { command -v "$1" >/dev/null; }

# The SDKs run commands with bash, and their readiness checks use curl, pgrep and ss.
find_missing() {
	missing=
	for program in bash sudo curl pgrep ss; do
		has "$program" || missing="$missing $program"
	done
}

# install_missing takes the packages that have pgrep and ss, and then the command that installs.
install_missing() {
	packages=$(echo "$missing" | sed "s/ pgrep/ $1/; s/ ss/ $2/; s/ curl/ curl ca-certificates/")
	shift 2
	timeout 300 "$@" $packages
}

find_missing
if [ -n "$missing" ]; then
	echo "Installing:$missing"
	if has apt-get; then
		export DEBIAN_FRONTEND=noninteractive
		timeout 60 apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=10 update &&
			install_missing procps iproute2 apt-get -qq -o Acquire::http::Timeout=10 install --no-install-recommends
	elif has apk; then
		install_missing procps iproute2 apk add -q --no-cache
	elif has dnf; then
		install_missing procps-ng iproute dnf -qy --setopt=retries=1 --setopt=timeout=10 install
	elif has pacman; then
		install_missing procps-ng iproute2 pacman -Sy --noconfirm
	fi || true
	find_missing
	[ -z "$missing" ] || echo "warning: could not install:$missing. To try again, build with skipCache."
fi
if [ ! -x /bin/bash ]; then
	echo "The image has no /bin/bash, with which E2B's SDKs run every command. Use a base image that has it."
	exit 1
fi

# Not every image has useradd.
if ! grep -qs '^user:' /etc/passwd; then
	id=1000
	while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	grep -qs '^user:' /etc/group || echo "user:x:$id:" >>/etc/group
	group=$(grep '^user:' /etc/group | cut -d: -f3)
	echo "user:x:$id:$group::/home/user:/bin/bash" >>/etc/passwd
	[ ! -f /etc/shadow ] || echo 'user:*:1::::::' >>/etc/shadow
	mkdir -p /home/user
	[ ! -d /etc/skel ] || cp -R /etc/skel/. /home/user
	chown -R "$id:$group" /home/user
fi
mkdir -p /etc/sudoers.d
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# Commands run in login shells, and most /etc/profile files would replace the template's PATH.
if [ -f /etc/profile ] && ! grep -q template_path /etc/profile; then
	profile=$(cat /etc/profile)
	printf 'template_path=$PATH\n%s\n' "$profile" >/etc/profile
	mkdir -p /etc/profile.d
	echo 'PATH=${template_path:-$PATH}; unset template_path' >/etc/profile.d/00-template-path.sh
fi
