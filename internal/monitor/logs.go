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
	"github.com/sandpit/sandpit/internal/runtime"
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
	Image string
	// Source, unless it is empty, is where the Image's lines are. A MicroVM knows that even if its sandbox is long gone.
	Source string
	// MicroVM is an id, [logs.Builds], or empty for all.
	MicroVM string
	// Search is text that a line must have, in any case. Pattern is a CloudWatch filter pattern.
	Search, Pattern string
	// Counted leaves out sandpit's own lines, as filters do.
	Counted bool
	// Since and Until bound the lines' times, unless they are zero. Until itself is not included.
	Since, Until time.Time
	// Visible, unless it is nil, says whose lines the caller may see. A build's have no MicroVM.
	Visible func(microVM string) bool
	// After and Before come from an earlier page, and ask for the lines just after or just before it. With neither, the page
	// has the newest lines.
	After, Before int64
	// Limit is 200 if it is zero, and at most 1000.
	Limit int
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

// search is a query that is ready to run.
type search struct {
	LogQuery
	pattern *filter.Pattern
	imageOf map[string]string
	span    logs.Range
}

func (m *Monitor) newSearch(ctx context.Context, query LogQuery) (*search, error) {
	pattern, err := filter.Parse(query.Pattern)
	if err != nil {
		return nil, fault.Invalid.Errorf("The filter pattern is not valid: %v", err)
	}
	newest, err := m.options.Logs.Newest(ctx)
	if err != nil {
		return nil, err
	}
	query.Search = strings.ToLower(query.Search)
	imageOf := map[string]string{query.Source: query.Image}
	if query.Source == "" {
		imageOf = m.logSources(query.Image)
	}
	return &search{query, pattern, imageOf, logs.Range{
		Sources: slices.Collect(maps.Keys(imageOf)), MicroVM: query.MicroVM, Since: query.Since, Until: query.Until,
		After: query.After, Before: min(cmp.Or(query.Before, newest+1), newest+1),
	}}, nil
}

func (s *search) match(entry logs.Entry) (_ LogLine, ok bool) {
	line := LogLine{entry.ID, entry.Time.UTC(), s.imageOf[entry.Source], entry.MicroVM, entry.Stream, entry.Text}
	switch {
	case s.Counted && !isCounted(entry), s.Visible != nil && !s.Visible(line.MicroVM):
		return line, false
	case s.Search != "" && !strings.Contains(strings.ToLower(entry.Text), s.Search):
		return line, false
	}
	return line, s.pattern.Match(entry.Text)
}

// isCounted is false for sandpit's own lines, which a filter on AWS would never see.
func isCounted(entry logs.Entry) bool { return entry.Stream != string(runtime.Sandpit) }

// EachLine gives take every line that matches, oldest first, until that fails. The query's Limit does not apply.
func (m *Monitor) EachLine(ctx context.Context, query LogQuery, take func(LogLine) error) error {
	s, err := m.newSearch(ctx, query)
	if err != nil {
		return err
	}
	var failure error
	_, err = m.scan(ctx, s.span, func(entry logs.Entry) (more bool) {
		if line, ok := s.match(entry); ok {
			failure = take(line)
		}
		return failure == nil
	})
	return cmp.Or(failure, err)
}

// Logs searches the log store. A bad pattern is a [fault.Invalid].
func (m *Monitor) Logs(ctx context.Context, query LogQuery) (LogPage, error) {
	s, err := m.newSearch(ctx, query)
	if err != nil {
		return LogPage{}, err
	}
	span := s.span
	span.NewestFirst = query.After == 0
	page := LogPage{Lines: []LogLine{}, After: span.Before - 1, Before: max(span.After, 0) + 1}
	limit, bytes, deadline := min(cmp.Or(max(query.Limit, 0), defaultLogLines), maxLogLines), 0, time.Now().Add(searchTimeout)

	last, err := m.scan(ctx, span, func(entry logs.Entry) (more bool) {
		if line, ok := s.match(entry); ok {
			page.Lines = append(page.Lines, line)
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
	if span.NewestFirst && (!span.Since.IsZero() || !span.Until.IsZero()) {
		if span, err = m.options.Logs.Narrow(ctx, span); err != nil {
			return 0, err
		}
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
	imageOf := maps.Clone(m.aliases)
	if wanted != "" {
		maps.DeleteFunc(imageOf, func(_, imageARN string) bool { return imageARN != wanted })
		if len(imageOf) == 0 || m.images[wanted] != nil && m.images[wanted].logSource == wanted {
			imageOf[wanted] = wanted
		}
		return imageOf
	}
	for imageARN, image := range m.images {
		imageOf[image.logSource] = imageARN
	}
	return imageOf
}

// ImageOf returns the ARN of the image whose lines are stored under logSource. By default a source is the ARN itself.
func (m *Monitor) ImageOf(logSource string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return cmp.Or(m.aliases[logSource], logSource)
}

// Logged returns the image of each of a few MicroVMs that have stored lines, and whose ids begin with prefix.
func (m *Monitor) Logged(ctx context.Context, prefix string) (imageByID map[string]string, err error) {
	imageOf := m.logSources("")
	authors, err := m.options.Logs.Authors(ctx, slices.Collect(maps.Keys(imageOf)), prefix)
	imageByID = map[string]string{}
	for _, author := range authors {
		imageByID[author.MicroVM] = imageOf[author.Source]
	}
	return imageByID, err
}
