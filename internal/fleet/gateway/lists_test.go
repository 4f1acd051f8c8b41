package gateway

import (
	"slices"
	"testing"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/paging"
)

func (r *rig) list(page paging.Request, keep func(*engine.Handle) bool) []*engine.Handle {
	return testkit.Must(r.Select(control.Selection{Keep: keep, Page: page}))(r.t)
}

func everything(*engine.Handle) bool { return true }

func TestALongListShowsEveryChange(t *testing.T) {
	r := newRig(t, nil)
	r.workers(1)
	version := r.deploy()
	oldest := r.run(version, engine.Launch{}).ID
	var ended []rows.Row
	for range selectBatch + 10 {
		row := r.newRow(engine.NewRecord(&version.Image, engine.Launch{}), &version.Image)
		row.End("")
		ended = append(ended, row)
	}
	testkit.Check(t, r.microVMs.Insert(t.Context(), ended...))

	first := r.list(paging.Request{}, everything)
	isNewer := func(a, b *engine.Handle) int { return b.StartedAt.Compare(a.StartedAt) }
	if len(first) != len(ended)+1 || !slices.IsSortedFunc(first, isNewer) || first[len(ended)].Status().State != engine.Running {
		t.Fatalf("it has %d of %d, or they are out of order", len(first), len(ended)+1)
	}
	counts := testkit.Must(r.microVMs.Census(t.Context()))(t)
	if !slices.Equal(counts, []rows.Count{{ImageARN: version.ARN, State: engine.Running, MicroVMs: 1}}) {
		t.Errorf("the census is %+v", counts)
	}

	r.suspend(oldest)
	second := r.list(paging.Request{}, everything)
	if state := second[len(ended)].Status().State; state != engine.Suspended || second[0] != first[0] {
		t.Errorf("the one that changed is %s, or one that did not was read again", state)
	}
	if page := r.list(paging.Request{Size: 1}, func(vm *engine.Handle) bool { return vm.ID == oldest }); len(page) != 1 {
		t.Errorf("a short page found %d", len(page))
	}
}

func TestOnlyAListGoesWithoutAGuestsSize(t *testing.T) {
	r := newRig(t, nil)
	r.workers(1)
	id := r.run(r.deploy(), engine.Launch{}).ID
	r.listMeasures = rate.NewLimiter(0, 0)
	listed := r.list(paging.Request{}, everything)[0]
	_, listKnew := listed.MemoryBytes()
	_, getKnows := testkit.Must(r.Get(id))(t).MemoryBytes()
	if _, listKnows := listed.MemoryBytes(); listKnew || !getKnows || !listKnows {
		t.Errorf("the list knew it: %v; then a call for the one: %v; then the list: %v", listKnew, getKnows, listKnows)
	}
}
