# A PostgreSQL server lives through all rounds, and so does a connection that is in a transaction.
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
export PGDATA=/var/lib/postgresql/data PGUSER=postgres

as_postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
query() { psql --quiet --no-align --tuples-only --command "$1"; }

# in_session SQL ANSWER uses the lasting connection.
in_session() {
	echo "$1" >session.in
	await grep -Fx "$2" /tmp/session.log
}

start() {
	as_postgres initdb --auth trust --no-sync >/tmp/initdb.log
	as_postgres pg_ctl start --silent --wait --log /tmp/postgres.log
	query 'CREATE TABLE numbers AS SELECT n, md5(n::text) FROM generate_series(1, 50000) n; CREATE INDEX ON numbers (md5)'
	query 'CREATE TABLE rounds (n int PRIMARY KEY)'
	mkfifo session.in
	background sh -c 'exec psql --host 127.0.0.1 --quiet --no-align --tuples-only <>session.in >/tmp/session.log 2>&1'
	in_session "BEGIN; INSERT INTO rounds VALUES (0) RETURNING 'holds ' || n;" 'holds 0'
	expect 50000 query 'SELECT count(DISTINCT md5) FROM numbers'
}

step() {
	expect $(($1 - 1)) query 'SELECT count(*) FROM rounds'
	in_session "COMMIT; BEGIN; INSERT INTO rounds VALUES ($1) RETURNING 'holds ' || n;" "holds $1"
	expect "$1" query 'SELECT count(*) FROM rounds'
	refused query "SET lock_timeout = 100; INSERT INTO rounds VALUES ($1)"
	# Parallel workers use shared memory of their own.
	expect 1250025000 query 'SET force_parallel_mode = on; SELECT sum(n) FROM numbers'
	query "UPDATE numbers SET md5 = md5(md5) WHERE n % 10 = $1; CHECKPOINT; SELECT md5(string_agg(md5, '' ORDER BY n)) FROM numbers"
	cat /tmp/session.log
	if [ "$1" = 2 ]; then
		# After a crash, what was committed is there and the open transaction is not.
		as_postgres pg_ctl restart --silent --wait --mode immediate --log /tmp/postgres.log
		expect $'0\n1' query 'SELECT n FROM rounds ORDER BY n'
	fi
}
