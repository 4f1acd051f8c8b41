package logs

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"
)

// These bound one query, so that a slow reader never holds the store open.
const (
	PageLines = 1000
	PageBytes = 1 << 20
)

// IsFullPage reports whether the lines that a Reader returned fill a page, so that more may follow.
func IsFullPage(lines []Line) bool {
	bytes := 0
	for _, line := range lines {
		bytes += len(line.Text)
	}
	return len(lines) >= PageLines || bytes >= PageBytes
}

// Entry is a stored line. Each has a higher ID than those stored before it.
type Entry struct {
	ID int64
	Line
}

// Range selects the lines whose ids are strictly between After and Before.
type Range struct {
	Sources []string
	// MicroVM and Since are as in a Query.
	MicroVM string
	Since   time.Time
	// Until, unless it is zero, is the time of the first line that is not wanted.
	Until         time.Time
	After, Before int64
	NewestFirst   bool
}

func (r Range) untilMicro() int64 {
	if r.Until.IsZero() {
		return math.MaxInt64
	}
	return r.Until.UnixMicro()
}

// Newest returns the id of the last line, or zero.
func (s *Store) Newest(ctx context.Context) (int64, error) { return await(ctx, s, s.newest) }

func (s *Store) newest(ctx context.Context) (id int64, err error) {
	err = s.db.QueryRowContext(ctx, "SELECT coalesce(max(id), 0) FROM lines").Scan(&id)
	return id, err
}

// Narrow moves After and Before in to the lines that lie within the range's times, so that a search need read no others.
// It scans only the index entries of those lines.
func (s *Store) Narrow(ctx context.Context, r Range) (Range, error) {
	return await(ctx, s, func(ctx context.Context) (Range, error) { return s.narrow(ctx, r) })
}

func (s *Store) narrow(ctx context.Context, r Range) (Range, error) {
	var first, last int64
	err := s.db.QueryRowContext(ctx, `
		SELECT coalesce(min(id), 0), coalesce(max(id), 0) FROM lines INDEXED BY lines_by_time
		WHERE source IN (SELECT id FROM sources WHERE name IN (SELECT value FROM json_each(?))) AND time >= ? AND time < ?`,
		jsonList(r.Sources), r.Since.UnixMicro(), r.untilMicro()).Scan(&first, &last)
	r.After, r.Before = max(r.After, first-1), min(r.Before, last+1)
	return r, err
}

// Author is a MicroVM that has lines in the store.
type Author struct{ Source, MicroVM string }

// Authors returns a few of the sources' MicroVMs whose ids begin with prefix.
func (s *Store) Authors(ctx context.Context, sources []string, prefix string) ([]Author, error) {
	return await(ctx, s, func(ctx context.Context) (found []Author, err error) {
		rows, err := s.db.QueryContext(ctx, `
			SELECT s.name, a.microvm FROM authors a CROSS JOIN sources s ON s.id = a.source
			WHERE a.microvm >= ?1 AND a.microvm < ?1 || char(127) AND s.name IN (SELECT value FROM json_each(?2)) LIMIT 10`, prefix, jsonList(sources))
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		for rows.Next() {
			var author Author
			if err := rows.Scan(&author.Source, &author.MicroVM); err != nil {
				return nil, err
			}
			found = append(found, author)
		}
		return found, rows.Err()
	})
}

// Page returns the first lines of a range, and whether it may have more.
func (s *Store) Page(ctx context.Context, r Range) (entries []Entry, more bool, err error) {
	type page struct {
		entries []Entry
		more    bool
	}
	got, err := await(ctx, s, func(ctx context.Context) (page, error) {
		entries, more, err := s.page(ctx, r)
		return page{entries, more}, err
	})
	return got.entries, got.more, err
}

func (s *Store) page(ctx context.Context, r Range) (entries []Entry, more bool, err error) {
	if r.After <= 0 && !r.NewestFirst {
		if r, err = s.narrow(ctx, r); err != nil {
			return nil, false, err
		}
	}
	rows, err := s.selectRange(ctx, r)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for bytes := 0; !more && rows.Next(); {
		var entry Entry
		var microseconds int64
		if err := rows.Scan(&entry.ID, &entry.Source, &entry.MicroVM, &microseconds, &entry.Stream, &entry.Text); err != nil {
			return nil, false, err
		}
		entry.Time = time.UnixMicro(microseconds)
		entries, bytes = append(entries, entry), bytes+len(entry.Text)
		more = len(entries) == PageLines || bytes >= PageBytes
	}
	s.db.ReportError(rows.Err())
	return entries, more, rows.Err()
}

func (s *Store) selectRange(ctx context.Context, r Range) (*sql.Rows, error) {
	const wanted = "(SELECT id FROM sources WHERE name IN (SELECT value FROM json_each(?1)))"
	index, whose, order := "NOT INDEXED", "l.source IN "+wanted, "ASC"
	if r.MicroVM != "" {
		index, whose = "INDEXED BY lines_by_author", "l.author IN (SELECT id FROM authors WHERE microvm = ?2 AND source IN "+wanted+")"
		if len(r.Sources) == 1 { // SQLite then knows that the index has them in order
			whose = "l.author = (SELECT id FROM authors WHERE microvm = ?2 AND source IN " + wanted + ")"
		}
	}
	if r.MicroVM == Builds {
		r.MicroVM = ""
	}
	if r.NewestFirst {
		order = "DESC"
	}
	return s.db.QueryContext(ctx, fmt.Sprintf(`
		SELECT l.id, s.name, a.microvm, l.time, l.stream, l.text
		FROM lines l %s CROSS JOIN sources s ON s.id = l.source CROSS JOIN authors a ON a.id = l.author
		WHERE %s AND l.id > ?3 AND l.id < ?4 AND l.time >= ?5 AND l.time < ?7 AND (s.retention IS NULL OR l.time >= ?6 - s.retention)
		ORDER BY l.id %s LIMIT %d`, index, whose, order, PageLines),
		jsonList(r.Sources), r.MicroVM, r.After, r.Before, r.Since.UnixMicro(), time.Now().UnixMicro(), r.untilMicro())
}
