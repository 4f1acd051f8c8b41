package dashboard

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// minShortID keeps a name such as "db" from being taken for the start of an id.
const minShortID = 4

var errNoMicroVM = refuse(http.StatusNotFound, "No MicroVM has this id or name. It may have ended long ago, or before a restart.")

type microVMDetail struct {
	microVM
	Endpoint string `json:"endpoint"`
	Role     string `json:"role,omitempty"`
	// Deadline is when it is terminated or, with SuspendsAtDeadline, suspended.
	Deadline           time.Time `json:"deadline"`
	SuspendsAtDeadline bool      `json:"suspendsAtDeadline"`
	// ExpiresAt is when a suspended one is terminated unless it is resumed first, if that does not wait for its Deadline.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// OutlastsDeadline says that the Deadline counts only while it runs.
	OutlastsDeadline bool   `json:"outlastsDeadline"`
	IdleMillis       int64  `json:"idleMillis,omitempty"`
	AutoResumes      bool   `json:"autoResumes"`
	MemoryLimitBytes int64  `json:"memoryLimitBytes"`
	Workdir          string `json:"workdir"`
	LogsOff          bool   `json:"logsOff"`
	// PreviewIDs grant nothing. The links themselves are asked for only when these change, since that call is audited.
	PreviewIDs []string         `json:"previewIds"`
	Family     []relative       `json:"family"`
	Timeline   monitor.Timeline `json:"timeline"`
}

// forgotten is a MicroVM of which only lines are left.
type forgotten struct {
	ID        string `json:"id"`
	ImageARN  string `json:"imageArn"`
	Forgotten bool   `json:"forgotten"`
}

// microVM takes only a whole id, as every action must.
func (d *Dashboard) microVM(v viewer, id string) (*engine.Handle, error) {
	vm, err := d.options.Control.Find(v.everywhere(), id)
	if fault.NotFound.Has(err) {
		return nil, errNoMicroVM
	}
	return vm, err
}

// microVMDetail also takes the name of a live MicroVM, or a short id.
func (d *Dashboard) microVMDetail(v viewer, r *http.Request) (any, error) {
	all, err := d.visible(v)
	if err != nil {
		return nil, err
	}
	asked := r.PathValue("id")
	if vm, err := d.microVM(v, asked); err == nil {
		return d.detailOf(r.Context(), vm, all), nil
	}
	prefix := wholePrefix(asked)
	isID := len(prefix) >= len(idPrefix)+minShortID
	for _, means := range []func(*engine.Handle) bool{
		func(vm *engine.Handle) bool {
			return vm.Name == asked && vm.Owner.ID == v.ID && vm.Status().State.IsLive()
		},
		func(vm *engine.Handle) bool { return isID && strings.HasPrefix(vm.ID, prefix) },
		func(vm *engine.Handle) bool { return vm.Name == asked && vm.Status().State.IsLive() },
	} {
		if first := slices.IndexFunc(all, means); first >= 0 {
			if slices.ContainsFunc(all[first+1:], means) {
				return nil, errAmbiguous
			}
			return d.detailOf(r.Context(), all[first], all), nil
		}
	}
	if !isID {
		return nil, errNoMicroVM
	}
	logged, err := d.options.Monitor.Logged(r.Context(), prefix)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(logged, func(_, imageARN string) bool { return !v.SeesAllOf(imageARN) })
	if len(logged) > 1 {
		return nil, errAmbiguous
	}
	for id, imageARN := range logged {
		return forgotten{id, imageARN, true}, nil
	}
	return nil, errNoMicroVM
}

var errAmbiguous = refuse(http.StatusConflict, "This could mean several MicroVMs. Search for it, or give more of the id.")

func (d *Dashboard) detailOf(ctx context.Context, vm *engine.Handle, visible []*engine.Handle) microVMDetail {
	detail := microVMDetail{
		microVM: d.describe(vm), Endpoint: vm.Endpoint, Role: vm.ExecutionRoleARN, Deadline: vm.Deadline(), SuspendsAtDeadline: vm.SuspendAtDeadline,
		AutoResumes: vm.AutoResumes(), MemoryLimitBytes: int64(vm.Version.Size().MemoryMiB) << 20, Workdir: cmp.Or(vm.Version.App.WorkingDir, "/"),
		PreviewIDs: []string{}, Family: familyOf(vm, visible), Timeline: d.options.Monitor.Timeline(ctx, vm.ID),
	}
	// One that ended before a restart has no settings of its version.
	detail.LogsOff = vm.LogsDisabled || vm.Version.LogSource == "" && detail.State.IsLive()
	if vm.Idle != nil {
		detail.IdleMillis = vm.Idle.MaxIdle.Milliseconds()
	}
	detail.OutlastsDeadline = vm.MaxSuspended > 0
	if expires := vm.ExpiresAt(); detail.OutlastsDeadline || expires.Before(detail.Deadline) {
		detail.ExpiresAt = expires
	}
	for _, preview := range d.options.Control.Previews.Live(vm) {
		detail.PreviewIDs = append(detail.PreviewIDs, preview.ID)
	}
	return detail
}
