package dashboard

import (
	"errors"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/monitor"
)

// use is a MicroVM's CPU and memory, as its guest reports them.
type use struct {
	CPUs int `json:"cpus"`
	// Since is the time of the first sample that is kept.
	Since  time.Time  `json:"since,omitzero"`
	Points []usePoint `json:"points"`
	// Problem says why the guest cannot be measured.
	Problem string `json:"problem,omitempty"`
}

// usePoint has the highest samples of the step that begins at Time. Each is nil if there was none.
type usePoint struct {
	Time        time.Time `json:"time"`
	CPUPercent  *float64  `json:"cpuPercent"`
	MemoryBytes *int64    `json:"memoryBytes"`
}

func (d *Dashboard) use(v viewer, r *http.Request) (any, error) {
	vm, err := d.microVM(v, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	samples, _ := vm.Samples(r.Context(), 0)
	var problem string
	if len(samples) < 2 && vm.Status().State == engine.Running { // so that the charts need not wait for the meter
		samples, err = vm.Samples(r.Context(), time.Second)
		if failure, refused := errors.AsType[*guest.Failure](err); refused {
			problem = guestcalls.Refusal(failure).Error()
		}
	}
	shown := useOf(samples, vm.Version.Size().CPUs, spanOf(r))
	shown.Problem = problem
	return shown, nil
}

func useOf(samples []engine.Sample, cpus int, span time.Duration) use {
	first, step := monitor.StepsOf(span)
	shown := use{CPUs: cpus, Points: make([]usePoint, monitor.Steps)}
	for i := range shown.Points {
		shown.Points[i].Time = first.Add(time.Duration(i) * step)
	}
	for n, sample := range samples {
		if n == 0 {
			shown.Since = sample.At
		}
		if i := int(sample.At.Sub(first) / step); !sample.At.Before(first) && i < len(shown.Points) {
			raise(&shown.Points[i].MemoryBytes, max(sample.Memory, 0))
			if n > 0 {
				raise(&shown.Points[i].CPUPercent, sample.CPUPercent)
			}
		}
	}
	return shown
}

func raise[Number int64 | float64](highest **Number, value Number) {
	if *highest == nil || value > **highest {
		*highest = &value
	}
}
