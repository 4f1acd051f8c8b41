package lines

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func TestQueriesAgreeWithTheSQLiteStore(t *testing.T) {
	ctx, random, now := t.Context(), rand.New(rand.NewPCG(1, 2)), time.Now()
	ours := open(t, postgres.Database(t), 0)
	theirs := testkit.Must(logs.Open(ctx, filepath.Join(t.TempDir(), "logs.db")))(t)
	defer theirs.Close()
	writer := theirs.NewWriter(func(err error) { t.Error(err) })
	defer writer.Close()

	sources, microVMs := []string{shop, blog}, []string{"", "vm-1", "vm-12", "vm-2"}
	for i := range 38 {
		sources = append(sources, fmt.Sprint("source-", i))
	}
	// No line is within half an hour of the end of a retention.
	someTime := func() time.Time {
		return now.Add(-time.Duration(random.IntN(6))*time.Hour - time.Duration(random.IntN(50))*time.Second)
	}
	const total = 4000
	for i := range total {
		source, text := sources[random.IntN(1+random.IntN(2)*(len(sources)-1))], fmt.Sprint(random.Uint32(), "\x00\xfe€")
		if i > total/2 && random.IntN(50) == 0 { // these end a page by their size
			text = strings.Repeat("x", 60_000)
		}
		writer.WriteNow(logs.Line{Source: source, MicroVM: microVMs[random.IntN(len(microVMs))], Time: someTime(), Stream: "stdout", Text: text})
	}
	writer.Flush(ctx)
	eachPage := func(archive logs.Archive, take func([]logs.Entry)) {
		for r := (logs.Range{Sources: sources, Before: math.MaxInt64}); ; {
			entries, more, err := archive.Page(ctx, r)
			testkit.Check(t, err)
			if take(entries); !more {
				return
			}
			r.After = entries[len(entries)-1].ID
		}
	}
	eachPage(theirs, func(entries []logs.Entry) { // in the order that the writer chose
		var batch forward.Batch
		for _, e := range entries {
			batch.Lines = append(batch.Lines, printed(e.Source, e.MicroVM, e.Time, e.Text).Lines...)
		}
		add(t, ours, batch)
	})

	// SQLite's ids count from 1, so ids[n] is ours for its n.
	ids := []int64{0}
	eachPage(ours, func(entries []logs.Entry) {
		for _, entry := range entries {
			ids = append(ids, entry.ID)
		}
	})
	if len(ids) != 1+total {
		t.Fatalf("%d lines were read back", len(ids)-1)
	}
	ids = append(ids, math.MaxInt64)
	for _, archive := range []logs.Archive{ours, theirs} {
		testkit.Check(t, archive.Retain(ctx, shop, 270*time.Minute))
		testkit.Check(t, archive.Retain(ctx, sources[2], 90*time.Minute))
	}

	compare := func() {
		r := logs.Range{Sources: sources, Before: int64(len(ids) - 1), NewestFirst: random.IntN(2) == 0}
		if random.IntN(2) == 0 {
			r.Sources = sources[random.IntN(3):][:random.IntN(4)]
		}
		if random.IntN(3) == 0 {
			r.MicroVM = []string{logs.Builds, "vm-1", "vm-2", "unknown"}[random.IntN(4)]
		}
		for _, id := range []*int64{&r.After, &r.Before} {
			if random.IntN(4) == 0 {
				*id = random.Int64N(int64(len(ids)))
			}
		}
		for _, bound := range []*time.Time{&r.Since, &r.Until} {
			if random.IntN(4) == 0 {
				*bound = someTime()
			}
		}
		mapped := r
		mapped.After, mapped.Before = ids[r.After], ids[r.Before]

		want, wantMore, err := theirs.Page(ctx, r)
		testkit.Check(t, err)
		got, more, err := ours.Page(ctx, mapped)
		testkit.Check(t, err)
		if more != wantMore || !slices.EqualFunc(got, want, func(a, b logs.Entry) bool { return a.ID == ids[b.ID] && a.Line == b.Line }) {
			t.Fatalf("the page of %+v has %d lines (more: %t), and SQLite's has %d (%t)", r, len(got), more, len(want), wantMore)
		}

		wantRange, gotRange := testkit.Must(theirs.Narrow(ctx, r))(t), testkit.Must(ours.Narrow(ctx, mapped))(t)
		after := sort.Search(len(ids), func(i int) bool { return ids[i] > gotRange.After }) - 1
		before, _ := slices.BinarySearch(ids, gotRange.Before)
		if int64(after) != wantRange.After || int64(before) != wantRange.Before {
			t.Fatalf("%+v is narrowed to %d and %d, and by SQLite to %d and %d", r, after, before, wantRange.After, wantRange.Before)
		}
	}
	for range 100 {
		compare()
	}

	for _, prefix := range []string{"vm-1", "vm-2", "", "none"} {
		var found [2][]string
		for i, archive := range []logs.Archive{ours, theirs} {
			for _, author := range testkit.Must(archive.Authors(ctx, sources[:2], prefix))(t) {
				found[i] = append(found[i], author.Source+" "+author.MicroVM)
			}
			slices.Sort(found[i])
		}
		if !slices.Equal(found[0], found[1]) {
			t.Errorf("the authors for %q are %q, and SQLite's are %q", prefix, found[0], found[1])
		}
	}
}

func TestAReaderMissesNoLineOfConcurrentGateways(t *testing.T) {
	url := postgres.Database(t)
	stores := []*Store{open(t, url, 0), open(t, url, 0), open(t, url, 0)}
	const senders, batches = 12, 20
	var writers sync.WaitGroup
	for sender := range senders {
		writers.Go(func() {
			for n := range int64(batches) {
				batch := printed(shop, fmt.Sprint("vm-", sender), time.Now(), fmt.Sprint(sender, " ", n))
				batch.Sender, batch.Number = fmt.Sprint(sender), n+1
				// Each batch goes to two gateways at once, as after a timeout.
				var both sync.WaitGroup
				for _, s := range []*Store{stores[n%3], stores[sender%3]} {
					both.Go(func() {
						if err := s.Add(t.Context(), batch); err != nil {
							t.Error(err)
						}
					})
				}
				both.Wait()
			}
		})
	}
	defer writers.Wait()

	reader, next, total := logs.NewReader(stores[0], logs.Query{Source: shop}), map[int]int{}, 0
	testkit.Eventually(t, "every line is read", func() bool {
		for _, text := range textsOf(t, reader) {
			var sender, n int
			testkit.Must(fmt.Sscan(text, &sender, &n))(t)
			if n != next[sender] {
				t.Fatalf("line %d of sender %d came in place of line %d", n, sender, next[sender])
			}
			next[sender]++
			total++
		}
		return total == senders*batches
	})
	writers.Wait()
	if extra := textsOf(t, reader); len(extra) > 0 {
		t.Errorf("%q were stored twice", extra)
	}
}
