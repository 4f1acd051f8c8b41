# make builds a threaded program and its shared library, and then only what has changed.

start() {
	cp -r /scripts/c/. .
	echo 'int round_number(void) { return 0; }' >round.c
	make --silent --jobs 4
	expect 'round 0: 400000' ./count
	sha256sum count libround.so
}

step() {
	make --question
	expect "round $(($1 - 1)): 400000" ./count
	echo "int round_number(void) { return $1; }" >round.c
	expect 'cc -O2 -shared -fPIC -o libround.so round.c' make
	expect "round $1: 400000" ./count
	sha256sum libround.so
}
