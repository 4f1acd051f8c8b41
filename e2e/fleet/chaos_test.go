//go:build linux

package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	chaosLostAfter = 8 * time.Second
	chaosUsers     = 8
)

// chaos is a site under faults and load. The seed decides what each user and each source of faults does, but not how they interleave.
type chaos struct {
	*site
	seed uint64

	mu      sync.Mutex
	history history.History
	faults  map[string]int
}

func setting(name string, otherwise uint64) uint64 {
	n, _ := strconv.ParseUint(os.Getenv(name), 10, 64)
	return cmp.Or(n, otherwise)
}

// TestChaos plays every fault at least once in each round.
func TestChaos(t *testing.T) {
	seed, rounds := setting("SANDPIT_SOAK_SEED", 1), int(setting("SANDPIT_SOAK_ROUNDS", 1))
	t.Logf("SANDPIT_SOAK_SEED=%d SANDPIT_SOAK_ROUNDS=%d", seed, rounds)
	c := &chaos{site: newSite(t, 2, "--lost-after", chaosLostAfter.String()), seed: seed, faults: map[string]int{}}
	for range 3 {
		c.addWorker()
	}
	c.deploy()
	c.witness.slowest.Store(int64(time.Second / 2)) // so that many faults come during a launch, a suspend or a resume

	ctx, stop := context.WithCancel(t.Context())
	var users []*user
	var load sync.WaitGroup
	for i := range chaosUsers {
		u := &user{chaos: c, random: c.newRandom(i)}
		users = append(users, u)
		load.Go(func() { u.work(ctx) })
	}
	c.breakThings(rounds)
	stop()
	load.Wait()

	c.settle(users)
	c.check()
	c.wantNothingLeft()
}

func (c *chaos) newRandom(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(c.seed, uint64(stream)))
}

// settle takes the final listing, and then hears the whole past of each MicroVM that is left.
func (c *chaos) settle(users []*user) {
	g := c.gateways[0]
	c.eventually("every MicroVM has settled", func(ctx context.Context) error {
		for _, u := range users { // a client token still gives what it gave
			if err := u.repeatLaunches(); err != nil {
				return err
			}
		}
		listed, err := g.client.Search(ctx, everything)
		c.history.Final = nil
		for _, vm := range listed {
			found, readErr := g.read(ctx, &microVM{ID: vm.ID}) // which also asks its worker
			if err = errors.Join(err, readErr); !slices.Contains([]string{history.Running, history.Suspended, history.Terminated}, found.State) {
				err = errors.Join(err, fmt.Errorf("%s is %s (%s)", vm.ID, found.State, found.Reason))
			}
			final := history.Listed{ID: vm.ID, State: found.State, Reason: found.Reason, Deadline: found.Deadline, Renews: found.SuspendAtDeadline}
			if vm.Parent == "" {
				final.Token = vm.Labels["token"]
			}
			c.history.Final = append(c.history.Final, final)
		}
		return err
	})
	for _, listed := range c.history.Final {
		if listed.State == history.Terminated {
			continue
		}
		vm := &microVM{ID: listed.ID}
		c.eventually(vm.ID+" answers", func(ctx context.Context) error {
			found, err := g.read(ctx, vm)
			if vm.Endpoint = found.Endpoint; found.State == history.Terminated {
				c.t.Fatalf("%s ended after all had healed: %s", vm.ID, found.Reason)
			}
			if err = cmp.Or(err, g.ask(ctx, history.Resume, vm)); err == nil {
				_, err = g.write(ctx, vm, "last")
			}
			return err
		})
		g.change(history.Terminate, vm)
	}
}

func (c *chaos) check() {
	h := c.history
	h.Chains, h.Placements, h.Losses = c.witness.heard(), c.events("_%"), c.events("")
	slices.SortStableFunc(h.Calls, func(a, b history.Call) int { return a.Began.Compare(b.Began) })
	acknowledged, failed, ends := map[history.Op]int{}, map[history.Op]int{}, map[string]int{}
	for _, call := range h.Calls {
		if call.Acknowledged {
			acknowledged[call.Op]++
		} else {
			failed[call.Op]++
		}
	}
	for _, vm := range h.Final {
		ends[cmp.Or(vm.Reason, vm.State)]++
	}
	c.t.Logf("faults: %v\nacknowledged: %v\nfailed: %v\n%d MicroVMs were placed %d times, and are: %v", c.faults, acknowledged, failed, len(h.Final), len(h.Placements), ends)
	if acknowledged[history.Launch] == 0 || acknowledged[history.Write] == 0 {
		c.t.Error("the fleet did too little for the history to prove anything")
	}
	for _, broken := range h.Check() {
		c.t.Errorf("%s\n%s", broken, story(h, broken))
	}
}

// story is all that concerns the MicroVMs which a text names, in order.
func story(h history.History, text string) string {
	var lines []string
	add := func(at time.Time, format string, args ...any) {
		lines = append(lines, at.Format(time.StampMilli)+" "+fmt.Sprintf(format, args...))
	}
	for _, call := range h.Calls {
		if id := cmp.Or(call.Parent, call.ID); id != "" && strings.Contains(text, id) {
			add(call.Began, "%s %s, for %s: %s%s", call.Op, call.ID, call.Ended.Sub(call.Began).Round(time.Millisecond), call.State, call.Error)
		}
	}
	for _, placement := range h.Placements {
		if strings.Contains(text, placement.ID) {
			add(placement.At, "%s is given to %s", placement.ID, placement.Worker)
		}
	}
	for _, loss := range h.Losses {
		add(loss.At, "%s is given up", loss.Worker)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (c *chaos) wantNothingLeft() {
	c.eventually("the workers have no guest or snapshot", func(context.Context) (err error) {
		for _, w := range c.workers {
			if snapshots := testkit.Must(filepath.Glob(w.Home + "/worker/*/suspended/*"))(c.t); len(snapshots) > 0 || len(w.Guests()) > 0 {
				err = errors.Join(err, fmt.Errorf("%s has the guests %v and the snapshots %v", w.Name, w.Guests(), snapshots))
			}
		}
		return err
	})
	for _, w := range c.workers { // a drain ends only when the worker has forgotten every MicroVM
		testkit.Check(c.t, w.Stop(c.soon()))
	}
}
