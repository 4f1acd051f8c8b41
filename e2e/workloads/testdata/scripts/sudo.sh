# A normal user becomes root, with and without a terminal. The Dockerfile has done so in a RUN step.

as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --init-groups "${@:2}"; }

use_sudo() {
	expect 'uid=0(root) gid=0(root) groups=0(root)' as agent sudo id
	expect postgres as agent sudo -u postgres id -un
	# Debian's sudo puts a second terminal between the caller's and the command.
	expect $'root\r' as agent script --quiet --return --command 'sudo sh -c "test -t 0 && id -un"' /dev/null <>keys
	refused as agent touch /etc/forbidden
	refused as nobody sudo --non-interactive id
	echo "$1" | as agent sudo tee -a /etc/rounds
	expect "$(seq 0 "$1")" cat /etc/rounds
}

start() {
	mkfifo keys # an input that does not end
	expect root cat /home/agent/sudo-in-build
	use_sudo 0
}

step() { use_sudo "$1"; }
