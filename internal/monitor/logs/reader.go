package logs

import (
	"context"
	"time"
)

// Builds, as a query's MicroVM, selects the lines of builds.
const Builds = "builds"

type Query struct {
	Source string
	// Since is the time of the earliest line wanted.
	Since time.Time
	// MicroVM is an id, Builds, or empty for the lines of all MicroVMs and builds.
	MicroVM string
	// After is the Cursor of an earlier Reader to continue from, or zero.
	After int64
}

// Reader follows a query, and returns each line once, in the order in which they were stored.
type Reader struct {
	store Archive
	query Query
}

// NewReader returns a Reader that has read nothing yet.
func NewReader(store Archive, query Query) *Reader { return &Reader{store: store, query: query} }

// Cursor says how far the Reader has got.
func (r *Reader) Cursor() int64 { return r.query.After }

// Next returns some more lines, or none if there are no more for now.
func (r *Reader) Next(ctx context.Context) ([]Line, error) {
	newest, err := r.store.Newest(ctx)
	if err != nil {
		return nil, err
	}
	q := &r.query
	entries, more, err := r.store.Page(ctx, Range{Sources: []string{q.Source}, MicroVM: q.MicroVM, Since: q.Since, After: q.After, Before: newest + 1})
	if err != nil {
		return nil, err
	}
	q.After = newest
	if more {
		q.After = entries[len(entries)-1].ID
	}
	var lines []Line
	for _, entry := range entries {
		lines = append(lines, entry.Line)
	}
	return lines, nil
}
