package gateway

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
	"github.com/sandpit/sandpit/internal/util/paging"
)

func TestRanksAreEvenAndOutlastOtherWorkers(t *testing.T) {
	const workers, versions = 20, 4000
	var ids []string
	for i := range workers {
		ids = append(ids, fmt.Sprint("w", i))
	}
	firsts, itself := map[string]int{}, func(id string) string { return id }
	for i := range versions {
		all := byScore(fmt.Sprint("bundle-", i), ids, itself)
		firsts[all[0]]++
		if rest := byScore(fmt.Sprint("bundle-", i), ids[1:], itself); !slices.Equal(rest, slices.DeleteFunc(all, func(id string) bool { return id == ids[0] })) {
			t.Fatalf("without %s the order is %v", ids[0], rest)
		}
	}
	for _, id := range ids {
		if share := float64(firsts[id]) * workers / versions; share < 0.75 || share > 1.25 {
			t.Errorf("%s is first for %.2f times its share", id, share)
		}
	}
}

func TestALaunchGoesToAWorkerThatHasItsVersionWarm(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(6)
	setHooks(workers, stayCold)
	version := r.deploy()
	last := ranked(version, workers)[len(workers)-1]
	testkit.Check(t, last.Fetch(version.Bundle.ID))
	r.hear(workers...)
	for range 3 {
		if row := r.run(version, engine.Launch{}); row.Worker != last.ID {
			t.Fatalf("it went to %s, and only %s is warm", row.Worker, last.ID)
		}
	}
}

func TestFewLaunchesKeepToAFewWorkersAndManySpread(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(8)
	version := r.deploy()
	workers = ranked(version, workers)
	for range overloadSlack {
		testkit.Must(r.Launch(version, engine.Launch{}))(t)
	}
	if shared := workers[0].Count() + workers[1].Count(); shared != overloadSlack || workers[minSpread].IsWarm(version.Bundle.ID) {
		t.Errorf("the first %d workers have %d of %d, or a third has fetched the version", minSpread, shared, overloadSlack)
	}

	for range 1000 { // as if they had just been launched
		r.members.demand.spread(version.Bundle.ID, 1)
	}
	r.run(version, engine.Launch{})
	for _, w := range workers {
		testkit.Eventually(t, "every worker has fetched the version", func() bool { return w.IsWarm(version.Bundle.ID) })
	}
	r.hear(workers...)
	testkit.Eventually(t, "the worker that is ranked last has a MicroVM", func() bool {
		testkit.Must(r.Launch(version, engine.Launch{}))(t)
		return workers[len(workers)-1].Count() > 0
	})
}

func TestAWorkerWithFarMoreThanItsShareIsPassedOver(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(4)
	version := r.deploy()
	busy := ranked(version, workers)[0]
	for range 100 {
		busy.Hold(engine.NewRecord(&version.Image, engine.Launch{}), 1)
	}
	testkit.Check(t, busy.Fetch(version.Bundle.ID))
	r.hear(workers...)
	for range 10 {
		if row := r.run(version, engine.Launch{}); row.Worker == busy.ID {
			t.Fatal("it went to the busy worker")
		}
	}
}

func TestAVersionRunsOnlyOnAProcessorWithItsFeatures(t *testing.T) {
	r := newRig(t, nil)
	builder := testkit.Must(r.tryJoin(simworker.Options{Token: joinToken, Role: protocol.BuildOnly, CPUFeatures: []string{"amd64", "avx", "avx2"}}))(t)
	version := r.deploy()
	_, err := r.Launch(version, engine.Launch{})
	if err == nil || builder.Count() > 0 {
		t.Fatal("a builder took a launch")
	}
	testkit.Contains(t, err.Error(), "no worker that takes MicroVMs")

	r.workers(2, "amd64", "avx", "sse2")
	r.workers(1, "arm64", "avx", "avx2")
	if _, err = r.Launch(version, engine.Launch{}); err == nil {
		t.Fatal("a processor without the features took a launch")
	}
	testkit.Contains(t, err.Error(), "No worker's processor has all the features", "--cpu-features")

	able := r.workers(1, "amd64", "aes", "avx", "avx2", "sse2")[0]
	row := r.run(version, engine.Launch{})
	r.suspend(row.ID)
	able.SetHooks(refusing(engine.ErrCapacity))
	if err := testkit.Must(r.Get(row.ID))(t).Resume(); row.Worker != able.ID || err == nil || r.row(row.ID).Status.State != engine.Suspended {
		t.Errorf("it ran on %s, and after a resume that gave %v it is %+v", row.Worker, err, r.row(row.ID).Status)
	}
}

func TestALaunchFallsOverWorkersThatRefuseOrAreDead(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(4)
	setHooks(workers, stayCold)
	version := r.deploy()
	workers = ranked(version, workers)
	setHooks(workers, refusing(engine.ErrCapacity))
	workers[0].Close()
	if _, err := r.Launch(version, engine.Launch{ClientToken: "token"}); !errors.Is(err, engine.ErrCapacity) {
		t.Fatalf("with every worker full, a launch gave %v", err)
	}
	if left := r.list(paging.Request{}, everything); len(left) > 0 {
		t.Errorf("the refused launch left %s behind", left[0].ID)
	}

	workers[3].SetHooks(stayCold)
	if row := r.run(version, engine.Launch{ClientToken: "token"}); row.Worker != workers[3].ID {
		t.Errorf("it went to %s, and only %s has room", row.Worker, workers[3].ID)
	}
}

func TestAResumeGoesBackToItsWorkerIfItCan(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(4)
	version := r.deploy()
	last := ranked(version, workers)[3]
	setHooks(ranked(version, workers)[:3], refusing(engine.ErrCapacity))
	id := r.run(version, engine.Launch{}).ID
	setHooks(workers, simworker.Hooks{})
	cycle := func() (worker string) {
		r.suspend(id)
		testkit.Check(t, testkit.Must(r.Get(id))(t).Resume())
		return r.await(id, engine.Running).Worker
	}
	if worker := cycle(); worker != last.ID {
		t.Errorf("it left %s for %s", last.ID, worker)
	}
	last.SetHooks(refusing(engine.ErrCapacity))
	if worker := cycle(); worker == last.ID {
		t.Error("it runs on the worker that refused it")
	}
}
