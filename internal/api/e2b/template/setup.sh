# Gives an image what E2B gives every template. Given a name, it only adds that user.
# It runs as root, and a repeat changes nothing.
set -eu

# Not every image has useradd.
add_user() {
	! grep -qs "^$1:" /etc/passwd || return 0
	id=1000
	while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	grep -qs "^$1:" /etc/group || echo "$1:x:$id:" >>/etc/group
	group=$(grep "^$1:" /etc/group | cut -d: -f3)
	echo "$1:x:$id:$group::/home/$1:/bin/bash" >>/etc/passwd
	[ ! -f /etc/shadow ] || echo "$1:*:1::::::" >>/etc/shadow
	mkdir -p "/home/$1"
	[ ! -d /etc/skel ] || cp -R /etc/skel/. "/home/$1"
	chown -R "$id:$group" "/home/$1"
}

if [ $# -gt 0 ]; then
	add_user "$1"
	exit
fi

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

add_user user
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
