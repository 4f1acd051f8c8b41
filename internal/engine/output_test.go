package engine

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestEndlessOutputIsDroppedWithANotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passed := map[runtime.Stream]int{}
		print := limitOutput(func(line runtime.Line) { passed[line.Stream]++ })
		kilobyte := runtime.Line{Stream: runtime.Stdout, Text: strings.Repeat("x", 1023)}
		for range 1 << 18 {
			print(kilobyte)
		}
		time.Sleep(time.Second)
		for range 100 {
			print(kilobyte)
		}
		if want := 128<<10 + 8; passed[runtime.Stdout] != want || passed[runtime.Sandpit] != 1 {
			t.Errorf("passed on %v, want %d lines and one notice", passed, want)
		}
	})
}

func TestLinesHaveALimitOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			passed  int
			notices []string
		)
		print := limitOutput(func(line runtime.Line) {
			if line.Stream == runtime.Sandpit {
				notices = append(notices, line.Text)
			} else {
				passed++
			}
		})
		for range 1_000_500 {
			print(runtime.Line{Stream: runtime.Stdout})
		}
		print(runtime.Line{Stream: runtime.Sandpit, Text: "refused", Refusal: &rules.Refusal{}})
		time.Sleep(time.Minute)
		print(runtime.Line{Stream: runtime.Stdout})
		if passed != 1_000_001 || len(notices) != 3 {
			t.Fatalf("passed on %d lines, and %q", passed, notices)
		}
		testkit.Contains(t, strings.Join(notices, "\n"), "1000000 lines", "\nrefused\n", "lines so far: 500)")
	})
}

func TestTheBacklogOfACancelledBuildIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		passed := 0
		print := dropAfterCancel(ctx, func(runtime.Line) { passed++; time.Sleep(time.Second) })
		for i := range 100 {
			if i == 10 {
				cancel()
			}
			print(runtime.Line{})
		}
		if passed != 13 {
			t.Errorf("passed on %d lines, want those before the cancel and in 2 seconds after it", passed)
		}
	})
}
