-- Logs, and the events from which each gateway's monitor is fed. Names are bytea, since a worker may send any bytes.
-- Times are microseconds since 1970.

-- Whoever changes the counts of bytes, or takes ids, first locks this one row. So ids are committed in order, and a reader that
-- has seen one has missed none below it. Only procedures that commit by themselves take the lock, so it is never held across
-- the network.
CREATE TABLE log_head (
	one    boolean PRIMARY KEY DEFAULT true CHECK (one),
	newest bigint NOT NULL,
	bytes  bigint NOT NULL
);
INSERT INTO log_head (newest, bytes) VALUES (0, 0);

CREATE TABLE log_sources (
	id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	name      bytea NOT NULL UNIQUE,
	retention bigint, -- NULL for as long as there is room
	bytes     bigint NOT NULL DEFAULT 0,
	newest    bigint NOT NULL DEFAULT 0,
	delay     bigint NOT NULL DEFAULT 0 -- the most by which the id of a line exceeds its time
) WITH (fillfactor = 50);

CREATE TABLE log_authors ( -- a MicroVM, or a source's builds
	id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	source  bigint NOT NULL,
	microvm bytea NOT NULL,
	bytes   bigint NOT NULL,
	UNIQUE (microvm, source)
);
CREATE INDEX log_authors_by_size ON log_authors (bytes);

-- An id is the time at which the line was stored, or just after. So no id is used twice, even if a crash loses the last commits,
-- and time needs no index: it lies between id - delay and id.
CREATE TABLE log_lines (
	source bigint NOT NULL,
	id     bigint NOT NULL,
	author bigint NOT NULL,
	time   bigint NOT NULL,
	stream bytea NOT NULL,
	text   bytea NOT NULL,
	PRIMARY KEY (source, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX log_lines_by_author ON log_lines (author, id);

CREATE TABLE log_senders (
	name   bytea PRIMARY KEY,
	number bigint NOT NULL, -- of its last batch
	seen   bigint NOT NULL
) WITH (fillfactor = 50);

-- What gateways follow. A row has either refusals or the other events of one write, as JSON.
CREATE TABLE log_events (
	id       bigint PRIMARY KEY,
	refusals boolean NOT NULL,
	body     bytea NOT NULL
);
CREATE INDEX log_events_with_refusals ON log_events (id) WHERE refusals;

-- What a new gateway replays, which outlasts the other events.
CREATE VIEW log_recent_refusals AS
SELECT id, body FROM (
	SELECT id, body, sum(octet_length(body)) OVER (ORDER BY id DESC) - octet_length(body) AS later
	FROM (SELECT id, body FROM log_events WHERE refusals ORDER BY id DESC LIMIT 5000) newest
) sized WHERE later < 8 << 20;

CREATE TABLE log_timelines (
	microvm bytea PRIMARY KEY,
	ended   boolean NOT NULL,
	since   bigint NOT NULL, -- when it began or, later, ended
	total   bigint NOT NULL,
	moments text[] NOT NULL  -- the last 100, as JSON
);
CREATE INDEX log_timelines_by_age ON log_timelines (ended, since);

CREATE TABLE log_activity (
	step       bigint NOT NULL,
	image      bytea NOT NULL,
	owner      bytea NOT NULL,
	launches   bigint NOT NULL,
	failures   bigint NOT NULL,
	starts     bigint NOT NULL,
	start_sum  float8 NOT NULL, -- milliseconds
	start_max  float8 NOT NULL,
	resumes    bigint NOT NULL,
	resume_sum float8 NOT NULL,
	resume_max float8 NOT NULL,
	PRIMARY KEY (step, image, owner)
);

CREATE TABLE log_filters (
	image   bytea NOT NULL,
	name    bytea NOT NULL,
	pattern bytea, -- NULL until a gateway that follows it says
	began   bigint NOT NULL,
	changes bytea NOT NULL DEFAULT '[]', -- of its alarm, as JSON
	PRIMARY KEY (image, name)
);

CREATE FUNCTION log_now() RETURNS bigint LANGUAGE sql AS $$ SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint $$;

-- log_size is about what a line takes, with its index entries.
CREATE FUNCTION log_size(line bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$ SELECT octet_length(line) + 144::bigint $$;

-- log_prepare sets up a transaction. Statistics lag far behind these tables, and a plan made while one was small would read all
-- of it.
CREATE FUNCTION log_prepare() RETURNS void LANGUAGE sql AS $$
	SELECT set_config('synchronous_commit', 'off', true), set_config('jit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true)
$$;

-- log_add stores the batches of several senders. If it has some of them already, it stores nothing and returns their senders.
CREATE PROCEDURE log_add(
	senders bytea[], numbers bigint[],
	line_sources bytea[], line_microvms bytea[], line_times bigint[], line_streams bytea[], line_texts bytea[],
	moment_microvms bytea[], moment_ends boolean[], moment_bodies text[],
	steps bigint[], step_images bytea[], step_owners bytea[], step_kinds text[], step_millis float8[],
	new_events bytea, new_refusals bytea,
	INOUT repeated bytea[], INOUT used bigint
) LANGUAGE plpgsql AS $$
DECLARE
	base bigint;
	lines bigint := coalesce(cardinality(line_texts), 0);
BEGIN
	COMMIT; -- only a new transaction can choose its level, and the server's default may be another
	SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	PERFORM log_prepare();
	SELECT newest, bytes INTO base, used FROM log_head FOR UPDATE;
	base := greatest(base, log_now());

	SELECT array_agg(name) INTO repeated
	FROM unnest(senders, numbers) b (name, number) WHERE number <= (SELECT s.number FROM log_senders s WHERE s.name = b.name);
	IF repeated IS NOT NULL THEN
		COMMIT;
		RETURN;
	END IF;
	INSERT INTO log_senders SELECT name, number, base FROM unnest(senders, numbers) b (name, number)
	ON CONFLICT (name) DO UPDATE SET number = excluded.number, seen = excluded.seen;

	IF lines > 0 THEN
		INSERT INTO log_sources AS s (name, bytes, newest, delay)
		SELECT name, sum(log_size(text)), base + max(n), greatest(max(base + n - time), 0)
		FROM unnest(line_sources, line_times, line_texts) WITH ORDINALITY l (name, time, text, n) GROUP BY name
		ON CONFLICT (name) DO UPDATE
		SET bytes = s.bytes + excluded.bytes, newest = excluded.newest, delay = greatest(s.delay, excluded.delay);

		INSERT INTO log_authors AS a (source, microvm, bytes)
		SELECT (SELECT id FROM log_sources s WHERE s.name = l.name), microvm, sum(log_size(text))
		FROM unnest(line_sources, line_microvms, line_texts) l (name, microvm, text) GROUP BY name, microvm
		ON CONFLICT (microvm, source) DO UPDATE SET bytes = a.bytes + excluded.bytes;

		-- Each id is looked up once for all of an author's lines.
		WITH grouped AS MATERIALIZED (
			SELECT (SELECT id FROM log_sources s WHERE s.name = l.name) AS source, microvm,
				array_agg(base + n) AS ids, array_agg(time) AS times, array_agg(stream) AS streams, array_agg(text) AS texts
			FROM unnest(line_sources, line_microvms, line_times, line_streams, line_texts)
				WITH ORDINALITY l (name, microvm, time, stream, text, n)
			GROUP BY name, microvm
		), named AS MATERIALIZED (
			SELECT *, (SELECT id FROM log_authors a WHERE a.microvm = g.microvm AND a.source = g.source) AS author FROM grouped g
		)
		INSERT INTO log_lines (source, id, author, time, stream, text)
		SELECT source, id, author, least(time, id), stream, text FROM named, unnest(ids, times, streams, texts) l (id, time, stream, text);

		SELECT used + sum(log_size(text)) INTO used FROM unnest(line_texts) text;
	END IF;

	IF moment_bodies IS NOT NULL THEN
		INSERT INTO log_timelines AS t
		SELECT microvm, bool_or(ends), base, count(*), (array_agg(body ORDER BY n))[count(*) - 99:]
		FROM unnest(moment_microvms, moment_ends, moment_bodies) WITH ORDINALITY m (microvm, ends, body, n) GROUP BY microvm
		ON CONFLICT (microvm) DO UPDATE SET
			ended = t.ended OR excluded.ended, since = CASE WHEN excluded.ended THEN base ELSE t.since END,
			total = t.total + excluded.total,
			moments = (t.moments || excluded.moments)[cardinality(t.moments) + cardinality(excluded.moments) - 99:];
	END IF;

	IF steps IS NOT NULL THEN
		INSERT INTO log_activity AS a
		SELECT step, image, owner, count(*) FILTER (WHERE kind = 'launch'), count(*) FILTER (WHERE kind = 'failure'),
			count(*) FILTER (WHERE kind = 'start'),
			coalesce(sum(millis) FILTER (WHERE kind = 'start'), 0), coalesce(max(millis) FILTER (WHERE kind = 'start'), 0),
			count(*) FILTER (WHERE kind = 'resume'),
			coalesce(sum(millis) FILTER (WHERE kind = 'resume'), 0), coalesce(max(millis) FILTER (WHERE kind = 'resume'), 0)
		FROM unnest(steps, step_images, step_owners, step_kinds, step_millis) p (step, image, owner, kind, millis)
		GROUP BY step, image, owner
		ON CONFLICT (step, image, owner) DO UPDATE SET
			launches = a.launches + excluded.launches, failures = a.failures + excluded.failures,
			starts = a.starts + excluded.starts, start_sum = a.start_sum + excluded.start_sum,
			start_max = greatest(a.start_max, excluded.start_max),
			resumes = a.resumes + excluded.resumes, resume_sum = a.resume_sum + excluded.resume_sum,
			resume_max = greatest(a.resume_max, excluded.resume_max);
	END IF;

	INSERT INTO log_events SELECT * FROM (VALUES (base + lines + 1, false, new_events), (base + lines + 2, true, new_refusals)) e (id, refusals, body)
	WHERE body IS NOT NULL;
	UPDATE log_head SET newest = base + lines + 2, bytes = used;
	COMMIT;
END $$;

-- log_drop deletes some lines of a source, and returns their size. It locks the head only after the slow part. The caller has
-- the lock of log_take_turn, and commits at once.
CREATE FUNCTION log_drop(whose bigint, ids bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	authors bigint[];
	sizes bigint[];
	freed bigint;
BEGIN
	WITH gone AS (DELETE FROM log_lines WHERE source = whose AND id = ANY (ids) RETURNING author, log_size(text) AS bytes)
	SELECT array_agg(author), array_agg(bytes), sum(bytes) INTO authors, sizes, freed
	FROM (SELECT author, sum(bytes) AS bytes FROM gone GROUP BY author) summed;
	IF freed IS NULL THEN
		RETURN 0;
	END IF;
	UPDATE log_head SET bytes = bytes - freed;
	UPDATE log_authors SET bytes = bytes - sizes[array_position(authors, id)] WHERE id = ANY (authors);
	DELETE FROM log_authors WHERE id = ANY (authors) AND bytes + 0 <= 0; -- by its id, not by the index of sizes
	UPDATE log_sources SET bytes = bytes - freed WHERE id = whose;
	DELETE FROM log_sources WHERE id = whose AND bytes <= 0 AND retention IS NULL;
	RETURN freed;
END $$;

-- log_take_turn lets one transaction at a time delete. The lock's number is "sandlog" in ASCII.
CREATE FUNCTION log_take_turn() RETURNS void LANGUAGE sql AS $$
	SELECT log_prepare();
	SELECT pg_advisory_xact_lock(x'73616e646c6f67'::bigint);
$$;

-- log_trim drops a step's worth of lines if the store is over its budget. It drops the oldest lines of the largest MicroVM if
-- that is over its share, and otherwise those of the largest source.
CREATE PROCEDURE log_trim(budget bigint, share bigint, step bigint, INOUT freed bigint) LANGUAGE plpgsql AS $$
DECLARE
	whose bigint;
	largest bigint;
BEGIN
	COMMIT;
	SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	PERFORM log_take_turn();
	freed := 0;
	IF (SELECT bytes FROM log_head) > budget THEN
		SELECT id, source INTO largest, whose FROM log_authors WHERE bytes > share ORDER BY bytes DESC LIMIT 1;
		IF NOT FOUND THEN
			SELECT id INTO whose FROM log_sources ORDER BY bytes DESC LIMIT 1;
		END IF;
		freed := log_drop(whose, ARRAY(
			SELECT id FROM (
				SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS earlier FROM (
					(SELECT id, log_size(text) AS bytes FROM log_lines WHERE author = largest ORDER BY id LIMIT 2000)
					UNION ALL
					(SELECT id, log_size(text) FROM log_lines WHERE largest IS NULL AND source = whose ORDER BY id LIMIT 2000)
				) oldest
			) sized WHERE earlier <= step));
	END IF;
	COMMIT;
END $$;

-- log_expire drops some of a source's lines that are past its retention. One that came over an hour late goes that much later.
CREATE PROCEDURE log_expire(whose bigint, INOUT freed bigint) LANGUAGE plpgsql AS $$
DECLARE
	cutoff bigint;
	late bigint;
BEGIN
	COMMIT;
	SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	PERFORM log_take_turn();
	SELECT log_now() - retention, least(delay, 3600000000) INTO cutoff, late FROM log_sources WHERE id = whose;
	freed := log_drop(whose, ARRAY(
		SELECT id FROM log_lines WHERE source = whose AND id < cutoff + late AND time < cutoff ORDER BY id LIMIT 2000));
	COMMIT;
END $$;
