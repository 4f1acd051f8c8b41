// Package meter keeps the recent CPU, memory and disk use of those MicroVMs that someone has asked about.
//
// It does not measure the others, since each sample wakes a guest. The figures are the guest's own, so they can be false.
package meter

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	interval, timeout = 5 * time.Second, 5 * time.Second
	// samplesPerSecond is for all MicroVMs together, so with many the interval grows.
	samplesPerSecond = 20
	keptSamples      = 720
)

// Sample is one measurement.
type Sample struct {
	guest.Use
	At time.Time
	// CPUPercent is the mean since the sample before, from 0 to 100 of all its CPUs. It is zero in the first.
	CPUPercent float64
}

// Meter is safe for concurrent use.
type Meter struct {
	pace *rate.Limiter

	mu     sync.Mutex
	series map[*engine.MicroVM]*Series
}

func New() *Meter {
	return &Meter{pace: rate.NewLimiter(samplesPerSecond, 1), series: map[*engine.MicroVM]*Series{}}
}

// Series is one MicroVM's latest samples.
type Series struct {
	vm *engine.MicroVM

	mu      sync.Mutex
	samples []Sample // oldest first
}

// Follow samples a MicroVM whenever it runs, from the first call until it ends. Its samples are then dropped.
func (m *Meter) Follow(vm *engine.MicroVM) *Series {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series[vm] == nil {
		m.series[vm] = &Series{vm: vm}
		go m.follow(m.series[vm])
	}
	return m.series[vm]
}

func (m *Meter) follow(s *Series) {
	ctx, cancel := bounded.UntilClosed(context.Background(), s.vm.Done())
	defer cancel()
	for bounded.Sleep(ctx, interval) {
		if _, err := s.vm.Await(ctx, func(state engine.State) bool { return state == engine.Running }); err != nil || m.pace.Wait(ctx) != nil {
			break
		}
		_ = s.take(ctx) // a caller's own Refresh reports the failure
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.series, s.vm)
}

// Refresh takes a sample, unless the last one is no older than maxAge. It fails if the MicroVM is not running.
func (s *Series) Refresh(ctx context.Context, maxAge time.Duration) error {
	if samples := s.Samples(); len(samples) > 0 && time.Since(samples[len(samples)-1].At) <= maxAge {
		return nil
	}
	return s.take(ctx)
}

func (s *Series) take(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	use, err := s.vm.Measure(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := Sample{Use: use, At: time.Now()}
	if n := len(s.samples); n > 0 {
		last := s.samples[n-1]
		busyCPUs := float64(next.CPU-last.CPU) / float64(max(next.At.Sub(last.At), time.Millisecond))
		next.CPUPercent = min(max(100*busyCPUs/float64(max(s.vm.Version.Size().CPUs, 1)), 0), 100)
	}
	s.samples = append(s.samples[max(0, len(s.samples)+1-keptSamples):], next)
	return nil
}

// Samples returns them oldest first. The caller must not change them.
func (s *Series) Samples() []Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.samples
}
