package gateway

import (
	"cmp"
	"context"
	"hash/fnv"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
)

// Placement needs no agreement between gateways. Each ranks the workers by a hash of the version and the worker's id,
// so that all prefer the same few, which then have the version warm. The worker's own admission has the last word.

const (
	// minSpread workers share a version's launches, and one more for every launchesEach a second, since a worker that
	// gets more has no lull in which to restore spares.
	minSpread, launchesEach = 2, 5
	// A worker is passed over while it has more than overloadFactor times the mean number of MicroVMs, and overloadSlack more.
	overloadFactor, overloadSlack = 1.25, 8
	// maxCandidates is how many workers one placement tries.
	maxCandidates = 10
	// warmedFor is longer than a worker takes to say that a version is warm.
	warmedFor = 10 * time.Second
	// demandMemory is about how long a launch counts towards its version's rate.
	demandMemory    = 10 * time.Second
	prefetchTimeout = 10 * time.Minute
)

type warming struct {
	at   time.Time
	done bool
}

// ranking is the workers that can run a version, in the order that every gateway prefers.
type ranking struct {
	workers []*member
	// fullAt is the number of MicroVMs beyond which a worker is passed over.
	fullAt int64
}

func hashOf(text string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(text))
	return hash.Sum64()
}

// byScore orders things by rendezvous hashing: adding or removing one changes no other's order.
func byScore[T any](key string, all []T, idOf func(T) string) []T {
	type scored struct {
		score uint64
		value T
	}
	list, keyHash := make([]scored, len(all)), hashOf(key)
	for i, value := range all {
		list[i] = scored{rand.NewPCG(keyHash, hashOf(idOf(value))).Uint64(), value} // only to mix them, alike in every gateway
	}
	slices.SortFunc(list, func(a, b scored) int { return cmp.Compare(a.score, b.score) })
	sorted := make([]T, len(all))
	for i := range list {
		sorted[i] = list[i].value
	}
	return sorted
}

func takesMicroVMs(w *rows.Worker) bool {
	return !w.Lost && !w.Load.Draining && w.Profile.Role != protocol.BuildOnly
}

// hasAll takes a processor's features, which are its architecture and then the rest in order, and those of a snapshot.
func hasAll(has, needs []string) bool {
	for _, feature := range has {
		if len(needs) > 0 && needs[0] == feature {
			needs = needs[1:]
		}
	}
	return len(needs) == 0
}

func (v *view) rank(bundle engine.Bundle) ranking {
	if cached, found := v.rankings.Load(bundle.ID); found {
		return cached.(ranking)
	}
	r := v.ableToRun(bundle.CPUFeatures)
	r.workers = byScore(bundle.ID, r.workers, func(m *member) string { return m.id })
	v.rankings.Store(bundle.ID, r)
	return r
}

// ableToRun returns a ranking that is in no order yet. Most versions share it, and it is the slow part with many workers.
func (v *view) ableToRun(features []string) ranking {
	key := strings.Join(features, " ")
	if cached, found := v.able.Load(key); found {
		return cached.(ranking)
	}
	var able []*member
	total := 0
	for _, m := range v.byID {
		if w := m.info(); takesMicroVMs(w) && hasAll(w.Profile.CPUFeatures, features) {
			able, total = append(able, m), total+w.Load.MicroVMs
		}
	}
	r := ranking{able, int64(overloadFactor*float64(total)/float64(max(len(able), 1))) + overloadSlack}
	v.able.Store(key, r)
	return r
}

func (m *member) microVMs() int64 { return int64(m.info().Load.MicroVMs) + m.placed.Load() }

// window returns the first workers that answer and have room, up to that many.
func (r ranking) window(size int) (window []*member) {
	for _, m := range r.workers {
		if m.microVMs() <= r.fullAt && m.info().Load.FreeMiB > 0 && !m.isSuspect() {
			if window = append(window, m); len(window) == size {
				break
			}
		}
	}
	return window
}

// candidates yields the workers to try, best first. Last is the worker that still has a resume's files, if any.
func (r ranking) candidates(key uint32, window []*member, last string) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		var tried []*member
		try := func(m *member) (more bool) {
			if m == nil || slices.Contains(tried, m) {
				return true
			}
			tried = append(tried, m)
			return yield(m) && len(tried) < maxCandidates
		}
		if i := slices.IndexFunc(r.workers, func(m *member) bool { return m.id == last }); i >= 0 && !r.workers[i].isSuspect() && !try(r.workers[i]) {
			return
		}
		if !try(r.best(key, window)) {
			return
		}
		for _, m := range r.fallbacks(key) {
			if !try(m) {
				return
			}
		}
	}
}

// best is the less loaded of two warm workers. While the window has none, it looks beyond that.
func (r ranking) best(key uint32, window []*member) *member {
	isCold := func(m *member) bool { return !m.isWarm(key) }
	warm := slices.DeleteFunc(slices.Clone(window), isCold)
	if len(warm) == 0 {
		warm = slices.DeleteFunc(r.window(len(r.workers)), isCold)
	}
	if len(warm) == 0 {
		warm = window[:min(len(window), 1)]
	}
	if len(warm) == 0 {
		return nil
	}
	first := rand.N(len(warm))
	a, b := warm[first], warm[(first+1+rand.N(max(len(warm)-1, 1)))%len(warm)]
	if b.microVMs() < a.microVMs() {
		return b
	}
	return a
}

// fallbacks is all of them: a few that are warm, then those with the most memory, and last those that do not answer.
func (r ranking) fallbacks(key uint32) []*member {
	byMemory := slices.SortedStableFunc(slices.Values(r.workers), func(a, b *member) int { return cmp.Compare(b.info().Load.FreeMiB, a.info().Load.FreeMiB) })
	var warm, rest, suspect []*member
	for _, m := range byMemory {
		switch {
		case m.isSuspect():
			suspect = append(suspect, m)
		case len(warm) < maxCandidates/2 && m.isWarm(key):
			warm = append(warm, m)
		default:
			rest = append(rest, m)
		}
	}
	return slices.Concat(warm, rest, suspect)
}

func (m *member) isWarm(key uint32) bool {
	if slices.Contains(m.info().Load.Warm, key) {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.warmed[key].done && time.Since(m.warmed[key].at) < warmedFor
}

// noteWarming reports false for the beginning of a fetch, if another has begun or ended lately.
func (m *member) noteWarming(key uint32, done bool) (isNews bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.warmed, func(_ uint32, w warming) bool { return time.Since(w.at) > warmedFor })
	if _, found := m.warmed[key]; found && !done {
		return false
	}
	m.warmed[key] = warming{time.Now(), done}
	return true
}

// prefetch has the cold ones among some workers fetch a version. It does not wait.
func (g *Gateway) prefetch(version *engine.Image, workers []*member) {
	key := protocol.WarmKey(version.Bundle.ID)
	for _, m := range workers {
		if !m.isWarm(key) && m.noteWarming(key, false) {
			go func() {
				ctx, cancel := context.WithTimeout(g.ctx, prefetchTimeout)
				defer cancel()
				if _, err := ask(ctx, m, protocol.Prefetch, protocol.VersionOf(*version)); err == nil { // a launch reports a failure
					m.noteWarming(key, true)
				}
			}()
		}
	}
}

// demand has this gateway's rate of launches for each version. It is ready for concurrent use as it is.
type demand struct{ rates recent[string, *launchRate] }

type launchRate struct {
	mu        sync.Mutex
	perSecond float64
	at        time.Time
}

// spread counts a launch, and returns how many workers should share them if every gateway has as many.
func (d *demand) spread(bundleID string, gateways int) int {
	r := d.rates.add(bundleID, &launchRate{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.perSecond, r.at = r.perSecond*math.Exp(-time.Since(r.at).Seconds()/demandMemory.Seconds())+1/demandMemory.Seconds(), time.Now()
	return minSpread + int(r.perSecond*float64(gateways)/launchesEach)
}
