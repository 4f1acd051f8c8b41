package dashboard

import (
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
)

// listedEnded is how many terminated MicroVMs are listed. All the others are.
const listedEnded = 200

type microVM struct {
	ID           string       `json:"id"`
	ImageARN     string       `json:"imageArn"`
	Version      string       `json:"version"`
	State        engine.State `json:"state"`
	Reason       string       `json:"reason,omitempty"`
	StartedAt    time.Time    `json:"startedAt"`
	TerminatedAt time.Time    `json:"terminatedAt,omitzero"`
	// MemoryBytes is missing if it holds none, or its runtime cannot say.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
}

type totals struct {
	Live        int   `json:"live"`
	Running     int   `json:"running"`
	Suspended   int   `json:"suspended"`
	Unlisted    int   `json:"unlisted"`
	MemoryBytes int64 `json:"memoryBytes"`
}

type microVMDetail struct {
	microVM
	Endpoint         string           `json:"endpoint"`
	Role             string           `json:"role,omitempty"`
	LifetimeMillis   int64            `json:"lifetimeMillis"`
	IdleMillis       int64            `json:"idleMillis,omitempty"`
	MemoryLimitBytes int64            `json:"memoryLimitBytes"`
	Timeline         monitor.Timeline `json:"timeline"`
}

func microVMOf(vm *engine.MicroVM) microVM {
	status := vm.Status()
	memory, _ := vm.MemoryBytes()
	return microVM{vm.ID, vm.Version.ARN, vm.Version.Version, status.State, status.Reason, vm.StartedAt, status.TerminatedAt, memory}
}

func (d *Dashboard) visible(v viewer) []*engine.MicroVM {
	all, _ := d.options.Control.List(v.everywhere(), control.Filter{}) // only a filter can be refused
	return all
}

// microVMs returns the live ones and then the terminated ones, each newest first.
func (d *Dashboard) microVMs(v viewer) ([]microVM, totals) {
	all := d.visible(v)
	slices.SortFunc(all, func(a, b *engine.MicroVM) int { return b.StartedAt.Compare(a.StartedAt) })
	var sum totals
	live, ended := []microVM{}, []microVM{}
	for _, vm := range all {
		shown := microVMOf(vm)
		switch shown.State {
		case engine.Terminated:
			ended = append(ended, shown)
			continue
		case engine.Running:
			sum.Running++
		case engine.Suspended:
			sum.Suspended++
		}
		live = append(live, shown)
		sum.MemoryBytes += shown.MemoryBytes
	}
	sum.Live, sum.Unlisted = len(live), max(0, len(ended)-listedEnded)
	return append(live, ended[:len(ended)-sum.Unlisted]...), sum
}

func (d *Dashboard) microVM(v viewer, id string) (*engine.MicroVM, error) {
	if vm, err := d.options.Control.Find(v.everywhere(), id); err == nil {
		return vm, nil
	}
	return nil, refuse(http.StatusNotFound, "There is no MicroVM with this id. It may have ended long ago, or before a restart.")
}

func (d *Dashboard) microVMDetail(v viewer, r *http.Request) (any, error) {
	vm, err := d.microVM(v, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	detail := microVMDetail{
		microVM: microVMOf(vm), Endpoint: vm.Endpoint, Role: vm.ExecutionRoleARN, LifetimeMillis: vm.Deadline().Sub(vm.StartedAt).Milliseconds(),
		MemoryLimitBytes: int64(vm.Version.Size().MemoryMiB) << 20, Timeline: d.options.Monitor.Timeline(vm.ID),
	}
	if vm.Idle != nil {
		detail.IdleMillis = vm.Idle.MaxIdle.Milliseconds()
	}
	return detail, nil
}
