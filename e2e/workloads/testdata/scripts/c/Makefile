all: count libround.so

count: count.c
	cc -O2 -pthread -o $@ $<

libround.so: round.c
	cc -O2 -shared -fPIC -o $@ $<
