package lines

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var errorsFilter = observability.Settings{Filters: []observability.Filter{{Name: "errors", Pattern: "ERROR"}}}

type gateway struct {
	*monitor.Monitor
	store *Store
	// seen are its alarms' changes, and reported those that it was the first to report.
	seen, reported []alarm.State
}

func newGateway(t *testing.T, url string, settings observability.Settings) *gateway {
	g := &gateway{store: open(t, url, 0)}
	g.Monitor = monitor.New(monitor.Options{
		Logs: g.store, Timelines: g.store.Timelines, OnError: g.store.warn,
		Alarmed: func(change monitor.AlarmChange) {
			g.seen = append(g.seen, change.To)
			if first, err := g.store.FirstToReport(t.Context(), change); err != nil {
				t.Error(err)
			} else if first {
				g.reported = append(g.reported, change.To)
			}
		},
	})
	t.Cleanup(g.Close)
	testkit.Must(g.Watch(shop, shop, settings))(t)
	return g
}

// follow returns once the gateway has replayed the past.
func (g *gateway) follow(t *testing.T) *gateway {
	f := g.store.newFollower(g.Monitor)
	testkit.Check(t, f.poll(t.Context()))
	f.work.Wait()
	inBackground(t, f.run)
	return g
}

func inBackground(t *testing.T, run func(context.Context)) {
	var work sync.WaitGroup
	work.Go(func() { run(t.Context()) })
	t.Cleanup(work.Wait)
}

func metricsOf(m *monitor.Monitor) string {
	reply := httptest.NewRecorder()
	m.Metrics(func() map[monitor.ImageState]uint64 { return nil }).ServeHTTP(reply, httptest.NewRequest("GET", "/metrics", nil))
	return reply.Body.String()
}

// shown is what a dashboard shows, without the steps in which nothing happened.
func shown(t *testing.T, m *monitor.Monitor) string {
	activity := m.Activity(monitor.History, func(imageARN, ownerID string) bool { return imageARN == shop && ownerID == "key-1" })
	var matches int64
	for _, point := range m.FilterSeries(monitor.History, func(string) bool { return true })[0].Series {
		matches += point.Count
	}
	return string(testkit.Must(json.Marshal([]any{
		slices.DeleteFunc(activity, func(a monitor.Activity) bool { return a == monitor.Activity{Time: a.Time} }),
		m.Refusals(), m.Timeline(t.Context(), "vm-1"), m.Timeline(t.Context(), "vm-2"), matches,
	}))(t))
}

// overJSON sends a batch as a worker does.
func overJSON(s *Store) func(context.Context, forward.Batch) error {
	return func(ctx context.Context, batch forward.Batch) error {
		var arrived forward.Batch
		body, err := json.Marshal(batch)
		if err = errors.Join(err, json.Unmarshal(body, &arrived)); err != nil {
			return err
		}
		return s.Add(ctx, arrived)
	}
}

func TestEveryGatewayShowsWhatOneServerWould(t *testing.T) {
	url := postgres.Database(t)
	a, b := newGateway(t, url, errorsFilter).follow(t), newGateway(t, url, errorsFilter).follow(t)
	alone := monitor.New(monitor.Options{Logs: a.store, OnError: a.store.warn})
	defer alone.Close()
	testkit.Must(alone.Watch(shop, shop, errorsFilter))(t)
	worker := forward.New(overJSON(a.store), func(text string) { t.Error(text) })
	defer worker.Close()

	now := time.Now().UTC()
	record := func(microVM string, ago time.Duration, moment monitor.Moment) {
		moment.Time = now.Add(-ago)
		alone.Record(shop, "key-1", microVM, moment)
		worker.Record(shop, "key-1", microVM, moment)
	}
	record("vm-1", 30*time.Minute, monitor.Moment{Kind: engine.EventLaunched})
	record("vm-1", 30*time.Minute, monitor.Moment{Kind: engine.EventStarted, Millis: 24})
	record("vm-1", time.Minute, monitor.Moment{Kind: monitor.Hook, Hook: "terminate", Error: "it said \x00", Advice: "look"})
	record("vm-1", time.Minute, monitor.Moment{Kind: engine.EventTerminated, Cause: "exit", Failed: true})
	for i := range 130 {
		record("vm-2", 10*time.Minute, monitor.Moment{Kind: engine.EventResumed, Cause: "traffic", Millis: 250, Advice: fmt.Sprint(i)})
		if i == 60 {
			worker.Flush(t.Context())
		}
	}
	for _, refused := range []rules.Refusal{
		{Attempt: rules.Lookup, Name: "example.com", Reason: "no rule", Rule: "example.com", Skipped: 3},
		{Attempt: rules.Request, Name: "example.com", Destination: netip.AddrPortFrom(netip.Addr{}, 443)},
		{Attempt: rules.Connection, Destination: netip.MustParseAddrPort("[2001:db8::1]:25")},
		{Attempt: rules.Lookup, Name: "example.com", Reason: "no rule", Rule: "example.com"},
	} {
		alone.Refused(now, shop, "vm-1", refused)
		worker.Refused(now, shop, "vm-1", refused)
	}
	for _, status := range []int{200, 200, 502, 999} {
		alone.Answered(shop, status, 1)
		worker.Answered(shop, status)
	}
	alone.Dropped(shop, 7)
	worker.Dropped(shop, 7)
	for _, text := range []string{"ERROR one", "fine", "ERROR two"} {
		alone.Count(shop, text)
		worker.Lines().Write(logs.Line{Source: shop, Time: time.Now(), MicroVM: "vm-1", Stream: "stdout", Text: text})
	}
	worker.Lines().Write(logs.Line{Source: shop, Time: time.Now(), MicroVM: "vm-1", Stream: "sandpit", Text: "ERROR of ours"})
	worker.Flush(t.Context())

	for _, g := range []*gateway{a, b} {
		testkit.Eventually(t, "a gateway agrees", func() bool { return metricsOf(g.Monitor) == metricsOf(alone) && shown(t, g.Monitor) == shown(t, alone) })
	}
	late := newGateway(t, url, errorsFilter)
	inBackground(t, func(ctx context.Context) { late.store.Follow(ctx, late.Monitor) })
	testkit.Eventually(t, "a new gateway agrees", func() bool { return shown(t, late.Monitor) == shown(t, alone) })
	testkit.Contains(t, metricsOf(late.Monitor), `sandpit_launches_total{image="shop",region="us-east-1"} 0`,
		`sandpit_filter_matches_total{filter="errors",image="shop",region="us-east-1"} 0`)

	changed := b.Changed()
	add(t, a.store, printed(blog, "vm-3", time.Now(), "of an image without filters"))
	<-changed
}

func TestNothingIsLostOrDoubledByAnOutage(t *testing.T) {
	server := postgres.Start(t)
	g := newGateway(t, server.URL, errorsFilter).follow(t)
	warnings := make(chan string, 100)
	worker := forward.New(overJSON(g.store), func(text string) { warnings <- text })
	defer worker.Close()
	launch := func(text string) {
		worker.Record(shop, "", text, monitor.Moment{Time: time.Now(), Kind: engine.EventLaunched})
		worker.Lines().Write(logs.Line{Source: shop, Time: time.Now(), MicroVM: text, Stream: "stdout", Text: "ERROR " + text})
	}
	counted := func(n int) {
		testkit.Eventually(t, "the launches are counted", func() bool {
			return g.Filters()[0].Total == uint64(n) && strings.Contains(metricsOf(g.Monitor), fmt.Sprintf(`launches_total{image="shop",region="us-east-1"} %d`, n))
		})
	}
	launch("before")
	counted(1)
	reader := logs.NewReader(g.store, logs.Query{Source: shop})
	textsOf(t, reader)

	server.Stop() // a crash, which may lose that line, but must not give its id to another
	launch("during")
	testkit.Contains(t, <-warnings, "database is not available")
	if _, err := reader.Next(t.Context()); !errors.Is(err, database.ErrDown) {
		t.Errorf("reading fails with %v", err)
	}
	server.Restart()
	worker.Flush(t.Context())
	counted(2)
	if texts := textsOf(t, reader); !slices.Equal(texts, []string{"ERROR during"}) {
		t.Errorf("the reader goes on with %q", texts)
	}
}

func TestABatchIsBounded(t *testing.T) {
	g := newGateway(t, postgres.Database(t), errorsFilter).follow(t)
	for name, batch := range map[string]forward.Batch{
		"no sender": {Number: 1}, "no number": {Sender: "a"}, "a long sender": {Sender: strings.Repeat("a", 100), Number: 1},
		"too many lines": {Sender: "a", Number: 1, Lines: make([]forward.Line, forward.MaxBatchBytes/50)},
	} {
		if err := g.store.Add(t.Context(), batch); !fault.Invalid.Has(err) {
			t.Errorf("a batch with %s gives %v", name, err)
		}
	}

	long, future := strings.Repeat("\x00\xff", 5000), time.Now().AddDate(20_000, 0, 0)
	add(t, g.store, forward.Batch{
		Lines: []forward.Line{
			{}, {Source: long, MicroVM: long, Stream: long, Time: math.MinInt64},
			{Source: shop, Time: math.MaxInt64, Text: []byte("a\nb")}, {Source: shop, Text: make([]byte, 1<<20)},
		},
		Moments: []forward.Moment{
			{}, {Image: long, Owner: long, MicroVM: long, Moment: monitor.Moment{Kind: engine.EventLaunched}},
			{Image: shop, MicroVM: "vm", Moment: monitor.Moment{Time: future, Kind: engine.EventStarted, Millis: math.NaN(), Error: long}},
			{Image: shop, MicroVM: "vm", Moment: monitor.Moment{Kind: engine.EventTerminated, Cause: "made-up"}},
			{Image: blog, MicroVM: "other", Moment: monitor.Moment{Kind: engine.EventLaunched}},
		},
		Refusals: []forward.Refusal{{Time: future, Image: shop, Attempt: "made-up", Address: long, Skipped: -5}},
	})
	testkit.Eventually(t, "it is followed", func() bool {
		return strings.Contains(metricsOf(g.Monitor), `{attempt="other",image="shop",region="us-east-1"} 1`)
	})
	if metrics := metricsOf(g.Monitor); strings.Contains(metrics, "made-up") || strings.Contains(metrics, "blog") {
		t.Errorf("a worker has made up labels:\n%s", metrics)
	}
	lines := testkit.Must(logs.NewReader(g.store, logs.Query{Source: shop}).Next(t.Context()))(t)
	if len(lines) != 2 || lines[0].Text != "a b" || time.Until(lines[0].Time) > time.Minute || len(lines[1].Text) != forward.MaxTextBytes {
		t.Errorf("the lines are %.200v", lines)
	}
	if moments := g.Timeline(t.Context(), "vm").Moments; len(moments) != 2 || moments[0].Time.After(time.Now()) || len(moments[0].Error) > 3000 {
		t.Errorf("the timeline is %.200v", moments)
	}
}
