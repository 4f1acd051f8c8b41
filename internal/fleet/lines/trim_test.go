package lines

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

// used returns what the lines are charged, and checks that every account agrees.
func used(t *testing.T, s *Store) int64 {
	t.Helper()
	bytes := number(t, s, "SELECT coalesce(sum(log_size(text)), 0) FROM log_lines")
	for _, table := range []string{"log_head", "log_sources", "log_authors"} {
		if charged := number(t, s, "SELECT coalesce(sum(bytes), 0) FROM "+table); charged != bytes {
			t.Errorf("%s is charged %d bytes, and the lines have %d", table, charged, bytes)
		}
	}
	return bytes
}

func TestANoisyMicroVMPushesOutOnlyItsOwnLines(t *testing.T) {
	const budget = 1 << 20
	s, long := open(t, postgres.Database(t), budget), strings.Repeat("x", 30_000)
	add(t, s, printed(shop, "quiet", time.Now(), "kept"))
	for i := range 8 {
		add(t, s, printed(shop, "noisy", time.Now(), append(slices.Repeat([]string{long}, 10), fmt.Sprint(i))...))
	}
	testkit.Eventually(t, "the writer has made room without a sweep", func() bool { return number(t, s, "SELECT bytes FROM log_head") <= budget })
	if bytes := used(t, s); bytes < budget*9/10 {
		t.Errorf("only %d bytes are left", bytes)
	}
	if noisy := stored(t, s, shop, "noisy"); slices.Contains(noisy, "0") || noisy[len(noisy)-1] != "7" {
		t.Error("the noisy MicroVM did not lose its oldest lines")
	}
	if quiet := stored(t, s, shop, "quiet"); !slices.Equal(quiet, []string{"kept"}) {
		t.Errorf("the quiet MicroVM has %q", quiet)
	}
}

func TestManySmallMicroVMsPushOutOnlyTheirOwnImage(t *testing.T) {
	const budget = 1 << 20
	url := postgres.Database(t)
	roomy, s := open(t, url, 0), open(t, url, budget)
	add(t, roomy, printed(blog, "quiet", time.Now(), "kept"))
	var batch forward.Batch
	for i := range 80 {
		batch.Lines = append(batch.Lines, printed(shop, fmt.Sprint("vm-", i), time.Now(), strings.Repeat("x", 20_000)).Lines...)
	}
	add(t, roomy, batch)
	testkit.Check(t, s.Sweep(t.Context()))
	if bytes := used(t, s); bytes > budget || len(stored(t, s, blog, "")) != 1 || len(stored(t, s, shop, "vm-79")) != 1 {
		t.Errorf("%d bytes are left, or the wrong lines", bytes)
	}
	if authors := testkit.Must(s.Authors(t.Context(), []string{shop}, "vm-0"))(t); len(authors) > 0 {
		t.Errorf("%v has no lines, but is still an author", authors)
	}
}

func TestRetentionHidesLinesAndThenDeletesThem(t *testing.T) {
	s, ctx := open(t, postgres.Database(t), 0), t.Context()
	for _, source := range []string{shop, blog} {
		testkit.Check(t, s.Retain(ctx, source, 20*time.Minute))
		add(t, s, printed(source, "vm", time.Now().Add(-40*time.Minute), "old"))
		add(t, s, printed(source, "vm", time.Now(), "new"))
	}
	testkit.Check(t, s.Retain(ctx, blog, 0))
	if texts := stored(t, s, shop, ""); !slices.Equal(texts, []string{"new"}) {
		t.Errorf("readers see %q", texts)
	}
	before := used(t, s)
	testkit.Check(t, s.Expire(ctx))
	if after := used(t, s); after != before*3/4 || len(stored(t, s, blog, "")) != 2 {
		t.Errorf("%d bytes of %d are left", after, before)
	}
}

func TestSweepKeepsWhatIsStillShown(t *testing.T) {
	s, ctx := open(t, postgres.Database(t), 0), t.Context()
	ended := func(microVM string) forward.Moment {
		return forward.Moment{Image: shop, MicroVM: microVM, Moment: monitor.Moment{Time: time.Now(), Kind: engine.EventTerminated, Failed: true}}
	}
	add(t, s, forward.Batch{
		Moments:  []forward.Moment{ended("first"), {Image: shop, MicroVM: "alive", Moment: monitor.Moment{Time: time.Now(), Kind: engine.EventLaunched}}},
		Refusals: []forward.Refusal{{Time: time.Now(), Image: shop, Name: "example.com"}},
	})
	var later forward.Batch
	for i := range keptEnded {
		later.Moments = append(later.Moments, ended(fmt.Sprint("vm-", i)))
	}
	add(t, s, later)
	counts := func() (rows []int64) {
		for _, table := range []string{"log_events", "log_senders", "log_timelines", "(SELECT DISTINCT image FROM log_activity) a"} {
			rows = append(rows, number(t, s, "SELECT count(*) FROM "+table))
		}
		return rows
	}

	testkit.Check(t, s.Sweep(ctx))
	if rows := counts(); !slices.Equal(rows, []int64{3, 2, keptEnded + 2, 1}) {
		t.Errorf("a sweep of what is new leaves %v", rows)
	}
	testkit.Check(t, s.sweep(ctx, time.Now().Add(keepSenders+time.Hour)))
	if rows := counts(); !slices.Equal(rows, []int64{1, 0, keptEnded + 1, 0}) {
		t.Errorf("a sweep of what is old leaves %v", rows)
	}
	if first, alive := testkit.Must(s.Timelines(ctx, "first"))(t), testkit.Must(s.Timelines(ctx, "alive"))(t); len(first) != 0 || len(alive) != 1 {
		t.Errorf("the timelines are %v and %v", first, alive)
	}
}
