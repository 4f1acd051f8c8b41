package engine

import (
	"context"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	sampleInterval, sampleTimeout = 5 * time.Second, 5 * time.Second
	// samplesPerSecond is for all MicroVMs together, so with many the interval grows.
	samplesPerSecond = 20
	keptSamples      = 720
)

// Sample is one measurement. The figures are the guest's own, so they can be false.
type Sample struct {
	guest.Use
	At time.Time
	// CPUPercent is the mean since the sample before, from 0 to 100 of all its CPUs. It is zero in the first.
	CPUPercent float64
}

// meter has a MicroVM's latest samples.
type meter struct {
	started sync.Once

	mu      sync.Mutex
	samples []Sample // oldest first
}

func (m *meter) get() []Sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.samples
}

// Samples returns the recent ones, oldest first, which the caller must not change. Each sample wakes the guest, so they are
// taken only from the first call on. Unless maxAge is zero, it first takes one if the last is older. If that fails, as when
// the MicroVM is not running, it returns the error with the earlier ones.
func (vm *MicroVM) Samples(ctx context.Context, maxAge time.Duration) (_ []Sample, err error) {
	vm.meter.started.Do(func() { go vm.keepSampling() })
	if samples := vm.meter.get(); maxAge > 0 && (len(samples) == 0 || time.Since(samples[len(samples)-1].At) > maxAge) {
		err = vm.takeSample(ctx)
	}
	return vm.meter.get(), err
}

func (vm *MicroVM) keepSampling() {
	ctx := vm.doneCtx
	for bounded.Sleep(ctx, sampleInterval) {
		if _, err := vm.Await(ctx, func(state State) bool { return state == Running }); err != nil || vm.engine.sampling.Wait(ctx) != nil {
			break
		}
		_ = vm.takeSample(ctx) // a caller's own call reports the failure
	}
	vm.meter.mu.Lock()
	defer vm.meter.mu.Unlock()
	vm.meter.samples = nil
}

func (vm *MicroVM) takeSample(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	use, err := vm.Measure(ctx)
	if err != nil {
		return err
	}
	m := &vm.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	next := Sample{Use: use, At: time.Now()}
	if n := len(m.samples); n > 0 {
		last := m.samples[n-1]
		busyCPUs := float64(next.CPU-last.CPU) / float64(max(next.At.Sub(last.At), time.Millisecond))
		next.CPUPercent = min(max(100*busyCPUs/float64(max(vm.Version.Size().CPUs, 1)), 0), 100)
	}
	m.samples = append(m.samples[max(0, len(m.samples)+1-keptSamples):], next)
	return nil
}
