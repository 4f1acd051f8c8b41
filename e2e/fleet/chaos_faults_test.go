//go:build linux

package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// A fault breaks one part of the fleet, calls wait, and repairs it.
type fault[Part any] struct {
	name string
	play func(c *chaos, part Part, wait func()) error
	// isLong has it last until its worker has been given up, more or less.
	isLong bool
}

var workerFaults = []fault[*worker]{
	{"kill a worker", killWorker, false},
	{"kill a worker for long", killWorker, true},
	{"stop a worker", stopWorker, false},
	{"stop a worker for long", stopWorker, true},
	{"drain a worker", drainWorker, false},
	{"drain a worker", drainWorker, false},
	{"cut a worker off", partition(cut), false},
	{"hold a worker's replies", partition(holdReplies), false},
	{"hold a worker's bytes for long", partition(hold), true},
	{"destroy a worker", func(c *chaos, w *worker, wait func()) error {
		// It never ends, since the next process is another worker.
		c.addOutage(history.Outage{Worker: w.id(), Began: time.Now(), Ended: time.Now().AddDate(1, 0, 0)})
		err := w.Destroy()
		wait()
		return cmp.Or(err, c.restart(w.Member))
	}, false},
}

func killWorker(c *chaos, w *worker, wait func()) error {
	defer c.outage(w.id(), true)()
	w.Kill()
	wait()
	return c.restart(w.Member)
}

func stopWorker(c *chaos, w *worker, wait func()) error {
	defer c.outage(w.id(), false)()
	return stop(w.Member, wait)
}

// drainWorker is no outage, so it may end no MicroVM.
func drainWorker(c *chaos, w *worker, _ func()) error {
	return cmp.Or(w.Stop(c.soon()), c.restart(w.Member))
}

func partition(b breakage) func(*chaos, *worker, func()) error {
	return func(c *chaos, w *worker, wait func()) error {
		defer c.outage(w.id(), false)()
		return during(w.paths().begin(b), wait)
	}
}

var gatewayFaults = []fault[*gateway]{
	{"kill a gateway", func(c *chaos, g *gateway, wait func()) error {
		g.Kill()
		wait()
		return c.restart(g.Member)
	}, false},
	{"stop a gateway", func(c *chaos, g *gateway, wait func()) error {
		defer c.outage("", false)() // it may then take its database for down
		return stop(g.Member, wait)
	}, false},
	{"drain a gateway", func(c *chaos, g *gateway, _ func()) error { return cmp.Or(g.Stop(c.soon()), c.restart(g.Member)) }, false},
	{"hold the workers' calls to a gateway", func(c *chaos, g *gateway, wait func()) error {
		var paths relays
		for _, w := range c.workers {
			paths = append(paths, w.out[slices.Index(c.gateways, g)])
		}
		return during(paths.begin(hold), wait)
	}, false},
	{"hold the database's replies to a gateway", func(c *chaos, g *gateway, wait func()) error {
		defer c.outage("", false)()
		return during(g.database.begin(holdReplies), wait)
	}, false},
}

var storageFaults = []fault[*site]{
	{"crash the database", func(c *chaos, s *site, wait func()) error {
		defer c.outage("", false)()
		s.Database.Stop()
		wait()
		return s.Database.Reopen()
	}, false},
	{"freeze the database", func(c *chaos, s *site, wait func()) error {
		defer c.outage("", false)()
		s.Database.Pause()
		return during(s.Database.Resume, wait)
	}, false},
	{"crash the bucket", func(_ *chaos, s *site, wait func()) error { return during(s.bucket.begin(cut), wait) }, false},
	{"freeze the bucket", func(_ *chaos, s *site, wait func()) error { return during(s.bucket.begin(hold), wait) }, false},
}

func during(heal, wait func()) error {
	defer heal()
	wait()
	return nil
}

func stop(m *fleet.Member, wait func()) error {
	m.Signal(syscall.SIGSTOP)
	return during(func() { m.Signal(syscall.SIGCONT) }, wait)
}

// restart tries again, since a gateway does not start without its database.
func (c *chaos) restart(m *fleet.Member) error {
	for ctx := c.soon(); ; {
		if err := m.Start(ctx); err == nil || !strings.Contains(err.Error(), "database") && !strings.Contains(err.Error(), "PostgreSQL") || !bounded.Sleep(ctx, time.Second/2) {
			return err
		}
	}
}

// outage is of the database if there is no worker.
func (c *chaos) outage(worker string, crash bool) (end func()) {
	began := time.Now()
	return func() { c.addOutage(history.Outage{Worker: worker, Began: began, Ended: time.Now(), Crash: crash}) }
}

func (c *chaos) addOutage(outage history.Outage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.Outages = append(c.history.Outages, outage)
}

// breakThings has at most two workers, one gateway and one of the stores broken at a time. It leaves all repaired.
func (c *chaos) breakThings(rounds int) {
	workersDone, done := context.WithCancel(context.Background())
	var others sync.WaitGroup
	others.Go(func() { playUntil(workersDone, c, c.newRandom(-1), gatewayFaults, c.gateways, 4*time.Second) })
	others.Go(func() { playUntil(workersDone, c, c.newRandom(-2), storageFaults, []*site{c.site}, 10*time.Second) })

	random, sound := c.newRandom(-3), slices.Clone(c.workers)
	repaired := make(chan *worker, len(sound))
	for range rounds {
		for _, i := range random.Perm(len(workerFaults)) {
			if len(sound) == 1 {
				sound = append(sound, <-repaired)
			}
			time.Sleep(upTo(random, 2*time.Second))
			at, length := random.IntN(len(sound)), workerFaults[i].length(random)
			w := sound[at]
			sound = slices.Delete(sound, at, at+1)
			go func() {
				workerFaults[i].playOn(c, w, length)
				repaired <- w
			}()
		}
	}
	for len(sound) < len(c.workers) {
		sound = append(sound, <-repaired)
	}
	done()
	others.Wait()
}

func playUntil[Part any](ctx context.Context, c *chaos, random *rand.Rand, faults []fault[Part], parts []Part, longestPause time.Duration) {
	for isFirst := true; ; isFirst = false {
		for _, i := range random.Perm(len(faults)) {
			if !bounded.Sleep(ctx, upTo(random, longestPause)) && !isFirst {
				return
			}
			faults[i].playOn(c, parts[random.IntN(len(parts))], faults[i].length(random))
		}
	}
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func (f fault[Part]) length(random *rand.Rand) time.Duration {
	if f.isLong {
		return chaosLostAfter + upTo(random, 6*time.Second)
	}
	return upTo(random, 5*time.Second)
}

func (f fault[Part]) playOn(c *chaos, part Part, length time.Duration) {
	c.mu.Lock()
	c.faults[f.name]++
	c.mu.Unlock()
	began := time.Now()
	if err := f.play(c, part, func() { time.Sleep(length) }); err != nil {
		c.t.Errorf("%s: %v", f.name, err)
	}
	c.t.Logf("%s to %s: %s (%v)", began.Format(time.StampMilli), time.Now().Format("04:05.000"), f.name, part)
}

func (w *worker) String() string  { return w.Name + ", " + w.id() }
func (g *gateway) String() string { return g.Name }
func (*site) String() string      { return "all" }
