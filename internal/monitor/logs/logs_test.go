package logs

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

func open(t testing.TB, path string) *Store {
	t.Helper()
	store, err := Open(t.Context(), path)
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, store.Close()) })
	return store
}

func write(t testing.TB, store *Store, lines ...Line) {
	writer := store.NewWriter(func(err error) { t.Error(err) })
	defer writer.Close()
	for _, line := range lines {
		writer.Write(line)
	}
	awaitStored(t, writer)
}

// awaitStored comes before Close, which does not wait long enough for a slow machine.
func awaitStored(t testing.TB, writer *Writer) {
	testkit.Eventually(t, "every line is stored", func() bool {
		writer.mu.Lock()
		defer writer.mu.Unlock()
		return writer.queue.added == writer.queue.released
	})
}

func drain(t testing.TB, reader *Reader) (texts []string) {
	t.Helper()
	for {
		lines, err := reader.Next(t.Context())
		testkit.Check(t, err)
		if len(lines) == 0 {
			return texts
		}
		for _, line := range lines {
			texts = append(texts, line.Text)
		}
	}
}

func TestReaderSelectsAndFollows(t *testing.T) {
	store, now := open(t, filepath.Join(t.TempDir(), "a b?#%.db")), time.Now()
	all, one := NewReader(store, Query{Source: "a", Since: now}), NewReader(store, Query{Source: "a", MicroVM: "vm"})
	write(t, store,
		Line{Source: "a", Time: now.Add(-time.Second), Text: "too early"},
		Line{Source: "a", Time: now, MicroVM: "vm", Text: "raw \x00\xff"},
		Line{Source: "b", Time: now, Text: "another's"},
		Line{Source: "a", Time: now, Text: ""})
	if got := drain(t, all); !slices.Equal(got, []string{"raw \x00\xff", ""}) {
		t.Errorf("got %q", got)
	}
	write(t, store, Line{Source: "a", Time: now, Text: "later"})
	if got := drain(t, all); !slices.Equal(got, []string{"later"}) {
		t.Errorf("then got %q", got)
	}
	if got := drain(t, one); len(got) != 1 {
		t.Errorf("one MicroVM has %q", got)
	}
}

func TestSeveralWritersLoseNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logs.db")
	var writers sync.WaitGroup
	var want []string
	for i := range 2500 {
		want = append(want, fmt.Sprint(i))
	}
	for _, source := range []string{"a", "b", "c"} {
		store := open(t, path)
		writers.Go(func() {
			var lines []Line
			for _, text := range want {
				lines = append(lines, Line{Source: source, Time: time.Now(), Text: text})
			}
			write(t, store, lines...)
		})
	}
	writers.Wait()
	if got := drain(t, NewReader(open(t, path), Query{Source: "b"})); !slices.Equal(got, want) {
		t.Errorf("got %d lines, or out of order", len(got))
	}
}

func TestOldestLinesGoPastTheBudget(t *testing.T) {
	store := open(t, filepath.Join(t.TempDir(), "logs.db"))
	store.budget = 1 << 20
	var lines []Line
	for i := range 3000 {
		lines = append(lines, Line{Source: "a", Time: time.Now(), Text: fmt.Sprint(i, strings.Repeat(" ", 1000))})
	}
	write(t, store, lines...)
	if got := drain(t, NewReader(store, Query{Source: "a"})); len(got) < 500 || len(got) > 1050 || !strings.HasPrefix(got[len(got)-1], "2999 ") {
		t.Errorf("%d lines were kept", len(got))
	}
}

func repeated(source, microVM string, count int, when time.Time) []Line {
	return slices.Repeat([]Line{{Source: source, MicroVM: microVM, Time: when, Text: strings.Repeat("x", 500)}}, count)
}

func TestAFloodEvictsOnlyItsOwnLines(t *testing.T) {
	store, now := open(t, filepath.Join(t.TempDir(), "logs.db")), time.Now()
	store.budget = 1 << 20
	lines := slices.Concat(repeated("a", "", 200, now), repeated("b", "other", 200, now))
	for range 200 {
		lines = slices.Concat(lines, repeated("a", "flood", 30, now), repeated("a", "quiet", 1, now))
	}
	write(t, store, append(lines, Line{Source: "a", MicroVM: "flood", Time: now, Text: "last"})...)
	for _, query := range []Query{{Source: "a", MicroVM: Builds}, {Source: "a", MicroVM: "quiet"}, {Source: "b"}} {
		if kept := len(drain(t, NewReader(store, query))); kept != 200 {
			t.Errorf("%+v has %d of its 200 lines", query, kept)
		}
	}
	if got := drain(t, NewReader(store, Query{Source: "a", MicroVM: "flood"})); len(got) < 100 || len(got) > 1500 || got[len(got)-1] != "last" {
		t.Errorf("the flood has %d lines", len(got))
	}
}

func TestManySmallMicroVMsEvictOnlyTheirImagesOldest(t *testing.T) {
	store, now := open(t, filepath.Join(t.TempDir(), "logs.db")), time.Now()
	store.budget = 1 << 20
	lines := repeated("quiet", "vm", 20, now)
	for i := range 300 {
		lines = append(lines, repeated("busy", fmt.Sprint(i), 10+i/100, now.Add(time.Duration(i)*time.Millisecond))...)
	}
	write(t, store, lines...)
	for query, want := range map[Query]int{{Source: "quiet"}: 20, {Source: "busy", MicroVM: "0"}: 0, {Source: "busy", MicroVM: "299"}: 12} {
		if kept := len(drain(t, NewReader(store, query))); kept != want {
			t.Errorf("%+v has %d lines, want %d", query, kept, want)
		}
	}
}

func TestRetention(t *testing.T) {
	store, now := open(t, filepath.Join(t.TempDir(), "logs.db")), time.Now()
	store.budget = 64 << 20 // so that expiry takes several bites
	old := now.Add(-25 * time.Hour)
	write(t, store, slices.Concat(repeated("a", "old", 500, old), repeated("a", "new", 1, now), repeated("b", "old", 2, old))...)
	check := func(when string) {
		if a, b := drain(t, NewReader(store, Query{Source: "a"})), drain(t, NewReader(store, Query{Source: "b"})); len(a) != 1 || len(b) != 2 {
			t.Errorf("%s, a has %d lines and b %d", when, len(a), len(b))
		}
	}
	testkit.Check(t, store.Retain(t.Context(), "a", 24*time.Hour))
	check("before expiry")
	testkit.Check(t, store.Expire(t.Context()))
	testkit.Check(t, store.Retain(t.Context(), "a", 0))
	check("after expiry, with no retention")
}

// BenchmarkLastMinute reads the last 600 of a million lines, and reports that as a share of reading all.
func BenchmarkLastMinute(b *testing.B) {
	const count, gap = 1_000_000, 100 * time.Millisecond
	store, now := open(b, filepath.Join(b.TempDir(), "logs.db")), time.Now().Truncate(time.Second)
	lines := make([]Line, count)
	for i := range lines {
		lines[i] = Line{Source: "a", MicroVM: fmt.Sprint(i / 1000), Time: now.Add(time.Duration(i-count) * gap), Text: fmt.Sprint("GET /items/", i, " 200")}
	}
	for batch := range slices.Chunk(lines, 50_000) {
		testkit.Check(b, store.insert(b.Context(), batch))
	}
	read := func(since time.Time, want int) {
		if got := len(drain(b, NewReader(store, Query{Source: "a", Since: since}))); got != want {
			b.Fatalf("got %d lines, want %d", got, want)
		}
	}
	began := time.Now()
	read(time.Unix(0, 0), count)
	whole := time.Since(began)
	for b.Loop() {
		read(now.Add(-time.Minute), int(time.Minute/gap))
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N)/whole.Seconds(), "%-of-all")
}
