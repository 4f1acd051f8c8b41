package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// frozenBudgetBytes bounds the memory of all spares and standby guests together, but for each version's first spare.
	frozenBudgetBytes = 1 << 30
	// refillDelay keeps the restore of a new spare from competing with the launch that took the last.
	refillDelay = 50 * time.Millisecond
	// Launches less than burstGap apart make a burst. The pool then grows to hold
	// another like it, up to maxGrowth times its size, until none has come for burstWindow.
	burstGap    = time.Second
	burstWindow = time.Minute
	maxGrowth   = 8
)

// FirstSpareOnly is a value of [Options.Spares] for an engine that will launch once. The guest that proves
// a snapshot in [Engine.LoadWarm] is kept for that launch, and no other is restored.
const FirstSpareOnly = -1

// spare is a frozen guest, and what it adds to the engine's frozenBytes.
type spare struct {
	guest runtime.Guest
	bytes int64
}

// pool keeps guests of one version restored and frozen, so that a launch only has to hand one over.
type pool struct {
	version *Version
	spares  chan spare
	enabled atomic.Bool
	resize  chan struct{} // signals that the number of spares may be wrong

	mu          sync.Mutex
	lastLaunch  time.Time
	burst, peak int
	peakUntil   time.Time
}

func newPool(v *Version) *pool {
	room := maxGrowth * v.engine.options.Spares
	if v.engine.options.Spares == FirstSpareOnly {
		room = 1
	}
	return &pool{version: v, spares: make(chan spare, room), resize: make(chan struct{}, 1)}
}

// take returns nil if there is no spare.
func (p *pool) take() runtime.Guest {
	p.noteLaunch()
	defer bounded.Signal(p.resize) // any sooner, maintain could find the pool still full and go back to waiting
	for {
		g := p.remove()
		if g == nil || !hasEnded(g, 0) {
			return g
		}
		p.version.engine.tasks.Go(g.Stop) // the launch does not wait for the disk
	}
}

func (p *pool) remove() runtime.Guest {
	select {
	case s := <-p.spares:
		p.version.engine.frozenBytes.Add(-s.bytes)
		return s.guest
	default:
		return nil
	}
}

func (p *pool) noteLaunch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.lastLaunch) >= burstGap {
		p.burst = 0
	}
	p.lastLaunch, p.burst = now, p.burst+1
	if now.After(p.peakUntil) {
		p.peak = 0
	}
	if 2*p.burst > p.peak { // a far smaller burst does not keep the pool large
		p.peak, p.peakUntil = max(p.peak, p.burst), now.Add(burstWindow)
	}
}

// demand returns how many spares are wanted, and for how long the launches have paused.
func (p *pool) demand() (wanted int, quiet time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted = p.version.engine.options.Spares
	if time.Now().Before(p.peakUntil) {
		wanted = min(max(wanted, p.peak), cap(p.spares))
	}
	if !p.enabled.Load() {
		wanted = 0
	}
	return wanted, time.Since(p.lastLaunch)
}

// maintain keeps the pool at its size until ctx ends, and then empties it.
func (p *pool) maintain(ctx context.Context) {
	defer p.shrinkTo(0)
	if p.version.engine.options.Spares == FirstSpareOnly {
		<-ctx.Done()
		return
	}
	var recheck <-chan time.Time
	for {
		select {
		case <-p.resize:
		case <-recheck:
		case <-ctx.Done():
			return
		}
		for p.refillOne(ctx) {
		}
		wanted, _ := p.demand()
		p.shrinkTo(wanted)
		if wanted > p.version.engine.options.Spares {
			recheck = time.After(burstWindow)
		}
	}
}

// refillOne adds a spare if one is wanted, and reports whether to call it again. After a failure only the
// next launch makes it try again, so a snapshot that cannot be restored costs no more than its launches do.
func (p *pool) refillOne(ctx context.Context) (more bool) {
	e := p.version.engine
	wanted, quiet := p.demand()
	have := len(p.spares)
	if have >= wanted {
		return false
	}
	footprint := p.version.footprint()
	switch {
	case have > 0 && e.frozenBytes.Load()+footprint.OwnBytes > frozenBudgetBytes:
		return false
	case quiet < refillDelay, e.restoresAwaited.Load() > 0: // launches come first
		return bounded.Sleep(ctx, refillDelay)
	}
	release, err := e.memory.admitGuest(footprint)
	if err != nil {
		return false
	}
	defer release()
	added, _ := p.add(ctx, footprint.OwnBytes)
	return added
}

func (p *pool) add(ctx context.Context, bytes int64) (added bool, err error) {
	v := p.version
	v.engine.frozenBytes.Add(bytes) // counted before the restore, since other pools refill meanwhile
	defer func() {
		if !added {
			v.engine.frozenBytes.Add(-bytes)
		}
	}()
	g, err := v.engine.restoreInTurn(ctx, v.spec(), v.Files.Snapshot())
	if err != nil {
		return false, err
	}
	if len(p.spares) < cap(p.spares) {
		// It cannot be frozen if its app has exited already, as a launch will find for itself.
		if err := withTimeout(ctx, controlTimeout, g.Freeze); err == nil {
			p.spares <- spare{g, bytes} // no one else adds, so there is still room
			return true, nil
		}
	}
	g.Stop()
	return false, nil
}

func (p *pool) shrinkTo(wanted int) {
	for len(p.spares) > wanted {
		if g := p.remove(); g != nil {
			g.Stop()
		}
	}
}
