package dashboard

import (
	"net/http"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const (
	pageMicroVMs = 50
	// maxHeld bounds the rows that a page may keep in place.
	maxHeld = 2 * pageMicroVMs
)

type microVM struct {
	ID           string            `json:"id"`
	Name         string            `json:"name,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Owner        string            `json:"owner,omitempty"`
	Parent       string            `json:"parent,omitempty"`
	ImageARN     string            `json:"imageArn"`
	Version      string            `json:"version"`
	State        engine.State      `json:"state"`
	Failed       bool              `json:"failed,omitempty"`
	Reason       string            `json:"reason,omitempty"`
	StartedAt    time.Time         `json:"startedAt"`
	TerminatedAt time.Time         `json:"terminatedAt,omitzero"`
	// MemoryBytes is missing if it holds none, or its runtime cannot say.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
}

func (d *Dashboard) describe(vm *engine.Handle) microVM {
	status := vm.Status()
	return microVM{
		ID: vm.ID, Name: vm.Name, Labels: vm.Labels, Owner: vm.Owner.Name, Parent: vm.Parent, ImageARN: vm.Version.ARN, Version: vm.Version.Version,
		State: status.State, Failed: status.Failed(), Reason: status.Reason, StartedAt: vm.StartedAt, TerminatedAt: status.TerminatedAt,
		MemoryBytes: d.memory.of(vm, status.State, freshMemory),
	}
}

func (d *Dashboard) describeAll(vms []*engine.Handle) []microVM {
	described := make([]microVM, len(vms))
	for i, vm := range vms {
		described[i] = d.describe(vm)
	}
	return described
}

// visible are newest first. A fleet can have more than one server does, and then they are only the newest.
func (d *Dashboard) visible(v viewer) ([]*engine.Handle, error) {
	return d.options.Control.List(v.everywhere(), control.Filter{Page: paging.Request{Size: engine.MaxMicroVMs + engine.KeptTerminated}})
}

type totals struct {
	Live      int `json:"live"`
	Running   int `json:"running"`
	Suspended int `json:"suspended"`
	// Failed counts those of the last hour.
	Failed      int            `json:"failed"`
	MemoryBytes int64          `json:"memoryBytes"`
	LiveByImage map[string]int `json:"liveByImage"`
}

func (d *Dashboard) totalsOf(all []*engine.Handle) totals {
	sum, lately := totals{LiveByImage: map[string]int{}}, time.Now().Add(-monitor.History)
	awake := map[*engine.Handle]engine.State{}
	for _, vm := range all {
		status := vm.Status()
		switch {
		case status.Failed() && status.TerminatedAt.After(lately):
			sum.Failed++
		case status.State == engine.Running:
			sum.Running++
		case status.State == engine.Suspended:
			sum.Suspended++
		}
		if status.State.IsLive() {
			sum.Live++
			sum.LiveByImage[vm.Version.ARN]++
		}
		if d.memory.mayHold(status.State) {
			awake[vm] = status.State
		}
	}
	for vm, state := range awake {
		sum.MemoryBytes += d.memory.of(vm, state, max(freshMemory, time.Duration(len(awake))*time.Second/readsPerSecond))
	}
	return sum
}

// matching returns the live MicroVMs that match, and the others, each newest first.
func matching(all []*engine.Handle, wanted search) (live, ended []*engine.Handle) {
	for _, vm := range all {
		switch status := vm.Status(); {
		case !wanted.matches(vm, status):
		case status.State.IsLive():
			live = append(live, vm)
		default:
			ended = append(ended, vm)
		}
	}
	return live, ended
}

type microVMPage struct {
	MicroVMs []microVM `json:"microVMs"`
	// Held are those that the page shows already, matching or not. It keeps them in place, so that no row moves under a pointer.
	Held []microVM `json:"held"`
	// Offset is the one that was asked for, unless that is past the end.
	Offset   int `json:"offset"`
	Matching int `json:"matching"`
	Live     int `json:"live"`
}

func (d *Dashboard) listMicroVMs(v viewer, r *http.Request) (any, error) {
	given := r.URL.Query()
	wanted, err := parseSearch(given)
	if err != nil {
		return nil, err
	}
	visible, err := d.visible(v)
	if err != nil {
		return nil, err
	}
	live, ended := matching(visible, wanted)
	all := append(live, ended...)
	offset, _ := strconv.Atoi(given.Get("offset")) // by default the first page
	offset = max(0, min(offset, (len(all)-1)/pageMicroVMs*pageMicroVMs))

	var held []*engine.Handle
	for _, id := range given["held"][:min(len(given["held"]), maxHeld)] {
		if vm, err := d.options.Control.Find(v.everywhere(), id); err == nil {
			held = append(held, vm)
		}
	}
	return microVMPage{d.describeAll(all[offset:min(len(all), offset+pageMicroVMs)]), d.describeAll(held), offset, len(all), len(live)}, nil
}

// listLiveIDs lets the page confirm a termination of exactly these, whatever is launched meanwhile.
func (d *Dashboard) listLiveIDs(v viewer, r *http.Request) (any, error) {
	wanted, err := parseSearch(r.URL.Query())
	if err != nil {
		return nil, err
	}
	visible, err := d.visible(v)
	if err != nil {
		return nil, err
	}
	live, _ := matching(visible, wanted)
	list := idList{IDs: []string{}}
	for _, vm := range live {
		list.IDs = append(list.IDs, vm.ID)
	}
	return list, nil
}

type idList struct {
	IDs []string `json:"ids"`
}
