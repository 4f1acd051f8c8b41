package lines

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// Newest returns an id that no stored line exceeds, and that every line stored later will.
func (s *Store) Newest(ctx context.Context) (id int64, err error) {
	err = s.row(ctx, "SELECT newest FROM log_head", nil, &id)
	return id, err
}

// timesOf keeps a range's times far enough from the ends of an int64 that a source's delay can be added to them.
func timesOf(r logs.Range) (since, until int64) {
	const never = 1 << 61
	since, until = min(max(r.Since.UnixMicro(), 0), never), never
	if !r.Until.IsZero() {
		until = min(max(r.Until.UnixMicro(), 0), never)
	}
	return since, until
}

// Narrow moves After and Before in to the lines that lie within the range's times, so that a search need read no others.
func (s *Store) Narrow(ctx context.Context, r logs.Range) (logs.Range, error) {
	const within = "FROM log_lines WHERE source = s.id AND id >= $2 AND id < $3 + s.delay AND time >= $2 AND time < $3"
	since, until := timesOf(r)
	ends, err := query(ctx, s, pgx.RowToStructByPos[struct{ First, Last int64 }], `
		SELECT coalesce(min((SELECT id `+within+` ORDER BY id LIMIT 1)), 0),
			coalesce(max((SELECT id `+within+` ORDER BY id DESC LIMIT 1)), 0)
		FROM log_sources s WHERE name = ANY ($1)`, rawAll(r.Sources), since, until)
	if err != nil {
		return r, err
	}
	r.After, r.Before = max(r.After, ends[0].First-1), min(r.Before, ends[0].Last+1)
	return r, nil
}

// Authors returns a few of the sources' MicroVMs whose ids begin with prefix.
func (s *Store) Authors(ctx context.Context, sources []string, prefix string) ([]logs.Author, error) {
	read := func(row pgx.CollectableRow) (logs.Author, error) {
		var source, microVM []byte
		err := row.Scan(&source, &microVM)
		return logs.Author{Source: string(source), MicroVM: string(microVM)}, err
	}
	return query(ctx, s, read, `
		SELECT (SELECT name FROM log_sources WHERE id = source), microvm FROM log_authors
		WHERE microvm >= $1 AND microvm < $2 AND source + 0 = ANY (ARRAY(SELECT id FROM log_sources WHERE name = ANY ($3)))
		ORDER BY microvm LIMIT 10`,
		raw(prefix), raw(prefix+"\x7f"), rawAll(sources))
}

// Page returns the first lines of a range, and whether it may have more.
func (s *Store) Page(ctx context.Context, r logs.Range) (entries []logs.Entry, more bool, err error) {
	since, until := timesOf(r)
	args := []any{rawAll(r.Sources), r.After, r.Before, since, until}
	if r.MicroVM == logs.Builds {
		args = append(args, raw(""))
	} else if r.MicroVM != "" {
		args = append(args, raw(r.MicroVM))
	}
	if entries, err = query(ctx, s, readEntry, pageQuery(r), args...); err != nil {
		return nil, false, err
	}
	bytes := 0
	for _, entry := range entries {
		bytes += len(entry.Text)
	}
	return entries, len(entries) == logs.PageLines || bytes >= logs.PageBytes, nil
}

func readEntry(row pgx.CollectableRow) (logs.Entry, error) {
	var id, microseconds int64
	var source, microVM, stream, text []byte
	err := row.Scan(&id, &source, &microVM, &microseconds, &stream, &text)
	return logs.Entry{ID: id, Line: logs.Line{
		Source: string(source), Time: time.UnixMicro(microseconds), MicroVM: string(microVM), Stream: string(stream), Text: string(text),
	}}, err
}

// pageQuery reads each source in order from its own part of an index, so a busy source does not slow the search of a quiet one.
//
// It first takes a few lines of each. If those would fill a page, the page ends no later than they would, and so a range of many
// sources does not read a whole page of each.
func pageQuery(r logs.Range) string {
	key, join, column := "s.id", "", "source"
	if r.MicroVM != "" {
		key, join, column = "a.id", "JOIN log_authors a ON a.source = s.id AND a.microvm = $6", "author"
	}
	order, after, before := "ASC", "w.after", "least(w.before, (SELECT id + 1 FROM edge))"
	if r.NewestFirst {
		order, after, before = "DESC", "greatest(w.after, (SELECT id - 1 FROM edge))", "w.before"
	}
	linesOfEach := func(after, before string, limit int) string {
		return fmt.Sprintf(`wanted w, LATERAL (
			SELECT id, author, time, stream, text FROM log_lines
			WHERE %s = w.key AND id > %s AND id < %s AND time >= w.since AND time < $5 ORDER BY id %s LIMIT %d) l`,
			column, after, before, order, limit)
	}
	return fmt.Sprintf(`
		WITH wanted AS MATERIALIZED (
			SELECT %[1]s AS key, s.name, since, greatest($2, since - 1) AS after, least($3, $5 + s.delay) AS before
			FROM log_sources s %[2]s, greatest($4, log_now() - s.retention) since
			WHERE s.name = ANY ($1) AND s.newest > $2
		), edge AS (
			SELECT l.id FROM %[3]s WHERE cardinality($1) > 1 ORDER BY l.id %[5]s OFFSET %[6]d - 1 LIMIT 1
		), page AS (
			SELECT w.name, l.* FROM %[4]s ORDER BY l.id %[5]s LIMIT %[6]d
		)
		SELECT id, name, (SELECT microvm FROM log_authors WHERE id = author), time, stream, text
		FROM (SELECT *, sum(octet_length(text)) OVER (ORDER BY id %[5]s) - octet_length(text) AS earlier FROM page) sized
		WHERE earlier < %[7]d ORDER BY id %[5]s`,
		key, join, linesOfEach("w.after", "w.before", 32), linesOfEach(after, before, logs.PageLines), order, logs.PageLines, logs.PageBytes)
}
