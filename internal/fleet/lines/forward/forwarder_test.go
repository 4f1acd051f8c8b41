package forward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var _ observer.Counter = (*Forwarder)(nil)

// receiver stores each batch once, as a gateway does.
type receiver struct {
	t *testing.T

	mu sync.Mutex
	// fail says whether a batch is stored, and what its sender hears.
	fail     func() (stored bool, err error)
	last     Batch
	all      Batch
	warnings []string
}

func newForwarder(t *testing.T, fail func() (bool, error)) (*Forwarder, *receiver) {
	r := &receiver{t: t, fail: fail}
	return New(r.send, func(text string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.warnings = append(r.warnings, text)
	}), r
}

func (r *receiver) send(_ context.Context, batch Batch) error {
	var arrived Batch
	body, err := json.Marshal(batch)
	if err = errors.Join(err, json.Unmarshal(body, &arrived)); err != nil || len(body) > batch.Size() || arrived.Size() > MaxBatchBytes {
		r.t.Errorf("a batch of %d bytes has a size of %d, and then %d: %v", len(body), batch.Size(), arrived.Size(), err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	stored, err := r.fail()
	if arrived.Number <= r.last.Number && !reflect.DeepEqual(arrived, r.last) {
		r.t.Errorf("batch %d was repeated with other contents", arrived.Number)
	}
	if stored && arrived.Number > r.last.Number {
		r.last, r.all.Refusals = arrived, append(r.all.Refusals, arrived.Refusals...)
		r.all.Lines, r.all.Moments = append(r.all.Lines, arrived.Lines...), append(r.all.Moments, arrived.Moments...)
		r.all.Answers, r.all.Dropped = append(r.all.Answers, arrived.Answers...), append(r.all.Dropped, arrived.Dropped...)
	}
	return err
}

func (r *receiver) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fail = func() (bool, error) { return true, nil }
}

func sum(counts []Count) (total uint64) {
	for _, c := range counts {
		total += c.Count
	}
	return total
}

func TestAllArrivesOnceAndInOrderDespiteFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		f, r := newForwarder(t, func() (bool, error) {
			if random.IntN(3) == 0 {
				return random.IntN(2) == 0, errors.New("the connection broke")
			}
			return true, nil
		})
		defer f.Close()
		const n = 200
		textOf := func(i int) string { return fmt.Sprint(i, "\x00\xff", strings.Repeat("x", i%2*60_000)) }
		for i := range n {
			// So many authors make more than one batch of the writer's share.
			f.Lines().WriteNow(logs.Line{Source: "shop", MicroVM: fmt.Sprint(i), Time: time.Now(), Text: textOf(i)})
			f.Record("shop", "", fmt.Sprint(i), monitor.Moment{Time: time.Now(), Error: strings.Repeat("<\xff", 2000)})
			f.Answered("shop", 200+i%2)
			if i%70 == 0 {
				time.Sleep(time.Second)
			}
		}
		f.Flush(t.Context())
		if len(r.all.Lines) != n || len(r.all.Moments) != n || sum(r.all.Answers) != n || len(r.all.Answers) > n/10 {
			t.Fatalf("%d lines, %d moments and the answers %v arrived", len(r.all.Lines), len(r.all.Moments), r.all.Answers)
		}
		for i := range n {
			if string(r.all.Lines[i].Text) != textOf(i) || r.all.Moments[i].MicroVM != fmt.Sprint(i) {
				t.Fatalf("line or moment %d is another", i)
			}
		}
	})
}

func TestTheBacklogIsBoundedAndRefusalsDoNotCrowdOutMoments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := newForwarder(t, func() (bool, error) { return false, errors.New("no gateway answers") })
		const n = 4000
		long := strings.Repeat("x", maxMessageBytes)
		for range n {
			f.Refused(time.Now(), "shop", "vm", rules.Refusal{Name: long, Reason: long, Rule: long})
		}
		f.Record("shop", "", "vm", monitor.Moment{Kind: engine.EventTerminated})
		time.Sleep(time.Minute)
		r.mend()
		f.Close()
		kept := len(r.all.Refusals)
		if kept == 0 || kept == n || len(r.all.Moments) != 1 || len(r.warnings) != 2 {
			t.Fatalf("%d refusals were kept and %d moments arrived, with the warnings %q", kept, len(r.all.Moments), r.warnings)
		}
		testkit.Contains(t, strings.Join(r.warnings, "\n"), "no gateway answers", fmt.Sprint(n-kept, " events were dropped"))
	})
}

func TestARefusedBatchIsCountedAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusals := 0
		f, r := newForwarder(t, func() (bool, error) {
			if refusals++; refusals == 1 {
				return false, fault.Invalid.Errorf("It is too large.")
			}
			return true, nil
		})
		defer f.Close()
		for _, text := range []string{"lost", "kept"} {
			f.Lines().Write(logs.Line{Source: "shop", Text: text})
			f.Flush(t.Context())
		}
		if len(r.all.Lines) != 1 || !slices.Equal(r.all.Dropped, []Count{{Image: "shop", Count: 1}}) {
			t.Errorf("%+v arrived", r.all)
		}
	})
}

func TestCloseGivesUpOnAGatewayThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings []string
		f := New(func(ctx context.Context, _ Batch) error {
			<-ctx.Done()
			return ctx.Err()
		}, func(text string) { warnings = append(warnings, text) })
		f.Answered("shop", 200)
		began := time.Now()
		f.Close()
		f.Close()
		if time.Since(began) > closeTimeout || len(warnings) != 1 {
			t.Errorf("it took %s, with the warnings %q", time.Since(began), warnings)
		}
	})
}
