package monitor

import (
	"context"
	"maps"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// Recount rebuilds the filters' counts from the stored lines, so that a restart neither ends an alarm nor raises one. Call
// it before any new line is counted. It works in the background, and alarms wait for it.
func (m *Monitor) Recount(ctx context.Context) error {
	newest, err := m.options.Logs.Newest(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for image := range maps.Values(m.images) {
		span, filters := logs.Range{Sources: []string{image.logSource}, Before: newest + 1}, image.filters
		if len(filters) == 0 {
			continue
		}
		image.recounting = true
		m.work.Go(func() {
			if err := m.recount(span, filters); err != nil && m.ctx.Err() == nil {
				m.options.OnError(err)
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			image.recounting = false
		})
	}
	return nil
}

func (m *Monitor) recount(span logs.Range, filters []*watchedFilter) error {
	var lookback time.Duration
	for _, f := range filters {
		lookback = max(lookback, f.keepFor())
	}
	span.Since = time.Now().Add(-lookback)
	m.mu.Lock()
	for _, f := range filters {
		f.since = span.Since
	}
	m.mu.Unlock()
	_, err := m.scan(m.ctx, span, func(entry logs.Entry) bool {
		line := &filter.Line{Text: entry.Text}
		for _, f := range filters {
			if isCounted(entry) && f.pattern.MatchLine(line) {
				m.mu.Lock()
				f.counts.Add(entry.Time)
				m.mu.Unlock()
			}
		}
		return m.ctx.Err() == nil
	})
	return err
}
