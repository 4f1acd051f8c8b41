package monitor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	defaultLogLines, maxLogLines = 200, 1000
	maxLogBytes                  = 2 << 20
	// searchTimeout is how long one call looks for lines that match.
	searchTimeout = 2 * time.Second
)

// LogQuery selects lines. The zero value asks for the newest of every image.
type LogQuery struct {
	// Image is an ARN, or empty for every image.
	Image string `json:"imageArn"`
	// MicroVM is an id, [logs.Builds], or empty for all.
	MicroVM string `json:"microvmId"`
	// Search is text that a line must have, in any case. Pattern is a CloudWatch filter pattern.
	Search  string    `json:"search"`
	Pattern string    `json:"pattern"`
	Since   time.Time `json:"since"`
	// After and Before come from an earlier page, and ask for the lines just after or just before it. With neither, the page
	// has the newest lines.
	After  int64 `json:"after"`
	Before int64 `json:"before"`
	// Limit is 200 if it is zero, and at most 1000.
	Limit int `json:"limit"`
}

// LogPage is some lines, oldest first.
type LogPage struct {
	Lines []LogLine `json:"lines"`
	// After and Before are for the next query. Neither is zero.
	After  int64 `json:"after"`
	Before int64 `json:"before"`
	// More says that unsearched lines remain in the direction asked. A slow search may set it and return no lines.
	More bool `json:"more"`
}

// LogLine is one line of output, as it was printed. A build's has no MicroVM.
type LogLine struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Image   string    `json:"imageArn"`
	MicroVM string    `json:"microvmId,omitempty"`
	// Stream is stdout, stderr, build, or sandpit for the server's own messages.
	Stream  string `json:"stream"`
	Message string `json:"message"`
}

// Logs searches the log store. A bad pattern is a [fault.Invalid].
func (m *Monitor) Logs(ctx context.Context, query LogQuery) (LogPage, error) {
	pattern, err := filter.Parse(query.Pattern)
	if err != nil {
		return LogPage{}, fault.Invalid.Errorf("The filter pattern is not valid: %v", err)
	}
	newest, err := m.options.Logs.Newest(ctx)
	if err != nil {
		return LogPage{}, err
	}
	imageOf, search := m.logSources(query.Image), strings.ToLower(query.Search)
	span := logs.Range{
		Sources: slices.Collect(maps.Keys(imageOf)), MicroVM: query.MicroVM, Since: query.Since,
		After: query.After, Before: min(cmp.Or(query.Before, newest+1), newest+1), NewestFirst: query.After == 0,
	}
	page := LogPage{Lines: []LogLine{}, After: span.Before - 1, Before: max(span.After, 0) + 1}
	limit, bytes, deadline := min(cmp.Or(max(query.Limit, 0), defaultLogLines), maxLogLines), 0, time.Now().Add(searchTimeout)

	last, err := m.scan(ctx, span, func(entry logs.Entry) (more bool) {
		if (search == "" || strings.Contains(strings.ToLower(entry.Text), search)) && pattern.Match(entry.Text) {
			page.Lines = append(page.Lines, LogLine{entry.ID, entry.Time.UTC(), imageOf[entry.Source], entry.MicroVM, entry.Stream, entry.Text})
			bytes += len(entry.Text)
		}
		return len(page.Lines) < limit && bytes < maxLogBytes && time.Now().Before(deadline)
	})
	page.More = last != 0
	if page.More && span.NewestFirst {
		page.Before = last
	} else if page.More {
		page.After = last
	}
	if span.NewestFirst {
		slices.Reverse(page.Lines)
	}
	page.After = cmp.Or(page.After, -1) // of an empty store
	return page, err
}

// scan returns the id of the line at which visit stopped it, or zero if it came to the end.
func (m *Monitor) scan(ctx context.Context, span logs.Range, visit func(logs.Entry) bool) (stoppedAt int64, err error) {
	if span.NewestFirst && !span.Since.IsZero() {
		first, err := m.options.Logs.First(ctx, span.Sources, span.Since)
		if err != nil || first == 0 {
			return 0, err
		}
		span.After = first - 1
	}
	for {
		entries, more, err := m.options.Logs.Page(ctx, span)
		for _, entry := range entries {
			if !visit(entry) {
				return entry.ID, err
			}
		}
		if err != nil || !more {
			return 0, err
		}
		if last := entries[len(entries)-1].ID; span.NewestFirst {
			span.Before = last
		} else {
			span.After = last
		}
	}
}

// logSources returns the image of each source that is wanted.
func (m *Monitor) logSources(wanted string) map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	imageOf := map[string]string{}
	for imageARN, image := range m.images {
		if wanted == "" || wanted == imageARN {
			imageOf[image.logSource] = imageARN
		}
	}
	if len(imageOf) == 0 && wanted != "" {
		imageOf[wanted] = wanted
	}
	return imageOf
}

// ImageOf returns the ARN of the image whose lines are stored under logSource. By default a source is the ARN itself.
func (m *Monitor) ImageOf(logSource string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.images[logSource] == nil {
		for imageARN, image := range m.images {
			if image.logSource == logSource {
				return imageARN
			}
		}
	}
	return logSource
}
