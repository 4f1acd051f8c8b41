package control

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
)

const overQuota = "ServiceQuotaExceededException"

// tenant returns what makes the calls of a new confined key.
func (r *rig) tenant(name string, quota auth.Quota, images ...string) func() *Call {
	key := testkit.Must(r.Keys.CreateConfined(name, images, quota))(r.t)
	return func() *Call { return &Call{Caller: auth.Caller{Key: key.Key}, Region: region, ByName: true} }
}

func TestRacingLaunchesFillAQuotaExactly(t *testing.T) {
	run(t, func(r *rig) {
		acme, ctx := r.tenant("acme", auth.Quota{MicroVMs: 5}), r.t.Context()
		r.must(callBy("admin"), named(""))
		var racers sync.WaitGroup
		for range 30 {
			racers.Go(func() {
				if _, err := r.Launch(ctx, acme(), named("")); err != nil && ErrorName(err) != overQuota {
					r.t.Error(err)
				}
			})
		}
		racers.Wait()
		own := testkit.Must(r.List(acme(), Filter{}))(r.t)
		if len(own) != 5 {
			r.t.Fatalf("it has %d", len(own))
		}
		testkit.Check(r.t, r.Terminate(ctx, acme(), own[0].ID))
		r.refused(overQuota, "MicroVMs is 5, and it has 4")(r.Fork(ctx, acme(), own[1].ID, ForkRequest{Count: 2, Suspended: true}))
		r.must(acme(), named(""))
	})
}

func TestAMemoryQuotaHoldsWhateverResumesAMicroVM(t *testing.T) {
	run(t, func(r *rig) {
		acme, ctx := r.tenant("acme", auth.Quota{MemoryMiB: 2048}), r.t.Context()
		request := named("first")
		request.Idle = &engine.IdlePolicy{MaxIdle: time.Hour, MaxSuspended: time.Hour, AutoResume: true}
		first := r.must(acme(), request)
		r.refused(overQuota, "memory is 2048 MiB")(r.Launch(ctx, acme(), named("second")))
		r.refused(overQuota, "memory")(r.Fork(ctx, acme(), "first", ForkRequest{Count: 1}))
		testkit.Must(r.Fork(ctx, acme(), "first", ForkRequest{Count: 3, Suspended: true}))(r.t)
		testkit.Check(r.t, r.Resume(ctx, acme(), "first")) // it runs already

		testkit.Check(r.t, r.Suspend(ctx, acme(), "first"))
		time.Sleep(time.Second)
		r.must(acme(), named("second"))
		r.refused(overQuota, "memory")(nil, r.Resume(ctx, acme(), "first"))
		r.refused(overQuota, "memory")(nil, r.Resume(ctx, callBy("admin"), first.ID))
		r.refused(overQuota, "memory")(first.Commands().List(ctx))

		testkit.Must(r.Keys.SetQuota("acme", func(q *auth.Quota) { q.MemoryMiB = 4096 }))(r.t)
		testkit.Check(r.t, r.Resume(ctx, acme(), "first"))
	})
}

func TestADiskQuotaCountsSharedFilesOnceAndNeverRefusesASuspendOrAResume(t *testing.T) {
	run(t, func(r *rig) {
		acme, ctx := r.tenant("acme", auth.Quota{DiskMiB: 3}), r.t.Context()
		running, sleeper := r.must(acme(), named("running")), r.must(acme(), named("sleeper"))
		testkit.Check(r.t, r.Suspend(ctx, acme(), sleeper.ID))
		time.Sleep(time.Minute)
		dir, _ := r.engine.Get(sleeper.ID).DiskUse()
		grow := func(name string) {
			testkit.Check(r.t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Repeat("x", 2<<20)), 0o600))
		}
		grow("first")
		testkit.Must(r.Fork(ctx, acme(), sleeper.ID, ForkRequest{Count: 5, Suspended: true}))(r.t)
		testkit.Must(r.Save(ctx, acme(), sleeper.ID, "kept"))(r.t)
		if used := testkit.Must(r.Usage(acme()))(r.t); used != (Usage{MicroVMs: 7, Saves: 1, MemoryMiB: 2048, DiskMiB: 2}) {
			r.t.Errorf("it holds %+v", used)
		}

		grow("second")
		r.refused(overQuota, "disk is 3 MiB")(r.Launch(ctx, acme(), named("")))
		r.refused(overQuota, "disk")(r.Fork(ctx, acme(), sleeper.ID, ForkRequest{Count: 1, Suspended: true}))
		r.refused(overQuota, "disk")(r.Save(ctx, acme(), sleeper.ID, "kept"))
		testkit.Check(r.t, r.Suspend(ctx, acme(), running.ID))
		testkit.Check(r.t, r.Resume(ctx, acme(), sleeper.ID))
	})
}

func TestARateOfLaunchesCountsForksAndNoRefusalOrReuse(t *testing.T) {
	run(t, func(r *rig) {
		acme, ctx := r.tenant("acme", auth.Quota{LaunchesPerMinute: 3}), r.t.Context()
		r.must(acme(), named("work"))
		r.refused(NameTaken)(r.Launch(ctx, acme(), named("work")))
		r.refused(overQuota, "fewer at a time")(r.Fork(ctx, acme(), "work", ForkRequest{Count: 4}))
		testkit.Must(r.Fork(ctx, acme(), "work", ForkRequest{Count: 2}))(r.t)
		r.refused("ThrottlingException", "Try again in 20s")(r.Launch(ctx, acme(), named("")))
		if _, _, err := r.FindOrLaunch(ctx, acme(), named("work")); err != nil {
			r.t.Error(err)
		}
		time.Sleep(20 * time.Second)
		r.must(acme(), named(""))
	})
}

func TestTenantsSaveUnderOneNameAndEachGetsItsOwn(t *testing.T) {
	run(t, func(r *rig) {
		ctx := r.t.Context()
		acme, globex := r.tenant("acme", auth.Quota{Saves: 1}, "app"), r.tenant("globex", auth.Quota{})
		saves := map[string]string{}
		for _, tenant := range []func() *Call{acme, globex} {
			r.must(tenant(), named("work"))
			r.refused("ValidationException", "would hide it")(r.Save(ctx, tenant(), "work", "app"))
			r.refused("ValidationException", "at most 49")(r.Save(ctx, tenant(), "work", strings.Repeat("x", 50)))
			saved := testkit.Must(r.Save(ctx, tenant(), "work", "checkpoint"))(r.t)
			if vm := r.must(tenant(), LaunchRequest{Image: "checkpoint", Name: "again"}); vm.Version.ARN != saved.ARN {
				r.t.Errorf("%s launched %s", saved.ARN, vm.Version.ARN)
			}
			saves[tenant().Caller.Name] = saved.ARN
		}
		r.refused("ResourceNotFoundException")(r.Launch(ctx, globex(), LaunchRequest{Image: saves["acme"]}))
		if again := testkit.Must(r.Save(ctx, globex(), "again", ""))(r.t); again.ARN != saves["globex"] || again.Versions[1].Origin != arn.Image(region, "app") {
			r.t.Errorf("a save of a save's MicroVM made %+v", again)
		}

		r.refused(overQuota, "saves is 1")(r.Save(ctx, acme(), "work", "another"))
		r.refused("ConflictException", "in use by again")(nil, r.RemoveImage(ctx, acme(), "checkpoint", ""))
		testkit.Check(r.t, r.Terminate(ctx, acme(), "again"))
		time.Sleep(time.Second)
		testkit.Check(r.t, r.RemoveImage(ctx, acme(), "checkpoint", ""))
		r.refused("ResourceNotFoundException")(r.Launch(ctx, acme(), LaunchRequest{Image: "checkpoint"}))
		testkit.Must(r.Save(ctx, acme(), "work", "another"))(r.t)

		// The operator's saves may hold anyone's work, so a tenant gets only those that its key lists.
		testkit.Must(r.Save(ctx, callBy("admin"), r.must(callBy("admin"), named("")).ID, "template"))(r.t)
		r.refused("ResourceNotFoundException")(r.Launch(ctx, globex(), LaunchRequest{Image: "template"}))
		listed := r.tenant("initech", auth.Quota{}, "template")
		vm := r.must(listed(), LaunchRequest{Image: "template"})
		r.refused("ValidationException", "no default name")(r.Save(ctx, callBy("admin"), vm.ID, "")) // which would be the template
		own := testkit.Must(r.Save(ctx, listed(), vm.ID, ""))(r.t)
		testkit.Contains(r.t, own.Name, "template-saved--")
		r.refused("AccessDeniedException")(nil, r.RemoveImage(ctx, listed(), "template", ""))
	})
}
