#!/bin/sh
# PID 1 of a machine, in its new namespaces: boot.sh NAME DIR COMMAND...
# It ends with the command, and the kernel then ends all else on the machine.
set -eu
[ $$ = 1 ] || { echo "boot.sh must be the first process of new namespaces" >&2; exit 1; }
name=$1 dir=$2
shift 2

mount --make-rprivate /
mount -t proc proc /proc
hostname "$name"
ip link set lo up

# With these of its own, every program's default paths work.
mkdir -p "$dir/lib" "$dir/log"
mount -t tmpfs tmpfs /run
mount --bind "$dir/lib" /var/lib
mount --bind "$dir/log" /var/log

# Mounted again, each hierarchy has this machine's cgroup as its root.
umount -R /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
	mkdir "/sys/fs/cgroup/${controllers#name=}"
	mount -t cgroup -o "$(echo "$controllers" | sed 's/^name=/none,&/')" cgroup "/sys/fs/cgroup/${controllers#name=}"
done

# The kubelet insists on these, which no namespace covers. It is shown copies, and the host keeps its values.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	copy=/run/$(basename "${setting%=*}")
	echo "${setting#*=}" >"$copy"
	mount --bind "$copy" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
touch "/run/booted-$name"

"$@" &
trap 'kill $!' INT TERM
wait $! || {
	sleep 3 # for what cleans up after a test that was cut short
	exit 1
}
