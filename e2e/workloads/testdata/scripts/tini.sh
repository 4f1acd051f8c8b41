# The image's command starts tini, which warns if it can reap no orphans.

is_quiet() {
	await pgrep --exact --full "sleep infinity" # tini warns before it starts its child
	expect 1 pgrep --count --exact tini
	expect '' cat /srv/tini-warnings
}

start() { is_quiet; }

step() { is_quiet; }
