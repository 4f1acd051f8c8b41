package cli

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestLogsEndThoughTheGuestKeepsPrinting(t *testing.T) {
	end := time.Now()
	old, late := slices.Repeat([]logs.Line{{Time: end}}, 1000), slices.Repeat([]logs.Line{{Time: end.Add(time.Second)}}, 1000)
	for name, c := range map[string]struct {
		pages [][]logs.Line
		want  int
	}{
		"slower than the reader": {[][]logs.Line{old, old, old[:3], old[:1], nil}, 2003},
		"faster than the reader": {[][]logs.Line{old, late, late, nil}, 2000},
	} {
		source := lineSource{next: func(context.Context) (page []logs.Line, _ error) {
			page, c.pages = c.pages[0], c.pages[1:]
			return page, nil
		}}.until(end)
		got := 0
		for more := true; more; {
			lines, err := source.next(t.Context())
			testkit.Check(t, err)
			got, more = got+len(lines), len(lines) > 0
		}
		if got != c.want {
			t.Errorf("%s: got %d lines, want %d", name, got, c.want)
		}
	}
}
