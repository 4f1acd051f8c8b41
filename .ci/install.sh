# How .ci/run and .ci/cluster install programs. They source it.
cache=${SANDPIT_CI_CACHE:-/var/cache/sandpit-ci}
mkdir -p "$cache"

# debian PACKAGE... installs from Debian, unless they are all there.
debian() {
	! dpkg -s "$@" >/dev/null 2>&1 || return 0
	# The tests start servers of their own. With no database made, PostgreSQL's package starts none.
	dpkg -s postgresql >/dev/null 2>&1 ||
		install -D -m 644 <(echo 'create_main_cluster = false') /etc/postgresql-common/createcluster.d/sandpit-ci.conf
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >"$cache/apt.log" 2>&1 ||
		{ tail "$cache/apt.log"; return 1; }
}

# conda DIR PACKAGE... installs from conda-forge, unless DIR has just those already.
conda() {
	local dir=$cache/$1
	shift
	[ "$(cat "$dir/.packages" 2>/dev/null)" != "$*" ] || return 0
	command -v micromamba >/dev/null || { echo "Install micromamba, which brings the programs that Debian lacks." >&2; exit 1; }
	rm -rf "$dir"
	micromamba create -q -y -p "$dir" -c conda-forge "$@"
	echo "$*" >"$dir/.packages"
}

conda_for_fleet() {
	conda s3 seaweedfs=4.18
	conda helm kubernetes-helm=4.2.0
}
