package e2b

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	sampleInterval, sampleTimeout = 5 * time.Second, 5 * time.Second
	// samplesPerSecond is for all sandboxes together, so with many the interval grows.
	samplesPerSecond = 20
	keptSamples      = 720
)

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

type sample struct {
	guest.Use
	at time.Time
	// busyCPUs is the mean since the sample before.
	busyCPUs float64
}

// metrics are one sandbox's latest samples.
type metrics struct {
	started sync.Once

	mu      sync.Mutex
	samples []sample // oldest first
}

// keepMeasuring samples a MicroVM whenever it runs, from now on.
func (s *Server) keepMeasuring(vm *engine.MicroVM) {
	m := &s.stateOf(vm).metrics
	m.started.Do(func() {
		go func() {
			ctx, cancel := bounded.UntilClosed(context.Background(), vm.Done())
			defer cancel()
			for bounded.Sleep(ctx, sampleInterval) {
				if _, err := vm.Await(ctx, func(state engine.State) bool { return state == engine.Running }); err != nil || s.sampling.Wait(ctx) != nil {
					return
				}
				_ = m.take(ctx, vm) // a caller's own sample reports the failure
			}
		}()
	})
}

func (m *metrics) take(ctx context.Context, vm *engine.MicroVM) error {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	use, err := vm.Measure(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := sample{Use: use, at: time.Now()}
	if n := len(m.samples); n > 0 {
		last := m.samples[n-1]
		next.busyCPUs = float64(next.CPU-last.CPU) / float64(max(next.at.Sub(last.at), time.Millisecond))
	}
	m.samples = append(m.samples[max(0, len(m.samples)+1-keptSamples):], next)
	return nil
}

func (m *metrics) all() []sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.samples // no element is ever changed
}

func (s *Server) getMetrics(c *call, vm *engine.MicroVM) error {
	query := c.r.URL.Query()
	start, badStart := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, badEnd := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if badStart != nil || badEnd != nil || start > end {
		return fault.Invalid.Errorf("start and end must be seconds since 1970, with start no later than end.")
	}
	s.keepMeasuring(vm)
	m := &s.stateOf(vm).metrics
	if samples := m.all(); len(samples) == 0 || time.Since(samples[len(samples)-1].at) > time.Second {
		// One that is paused, or too busy to answer, still has its earlier samples.
		if failure, refused := errors.AsType[*guest.Failure](m.take(c.ctx(), vm)); refused {
			return failure
		}
	}
	size, found := vm.Version.Size(), []metric{}
	for _, one := range m.all() {
		if at := one.at.Unix(); at >= start && at <= end {
			found = append(found, metric{
				Timestamp: time.Unix(at, 0).UTC(), TimestampUnix: at, CPUCount: size.CPUs,
				CPUUsedPct: min(max(math.Round(one.busyCPUs/float64(size.CPUs)*1e4)/100, 0), 100),
				MemUsed:    one.Memory, MemTotal: int64(size.MemoryMiB) << 20, MemCache: one.Cache, DiskUsed: one.Disk, DiskTotal: int64(size.DiskGiB) << 30,
			})
		}
	}
	return c.reply(http.StatusOK, found)
}
