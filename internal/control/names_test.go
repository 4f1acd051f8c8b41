package control

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
)

// byName is a call of one of sandpit's own routes.
func byName(call *Call) *Call {
	call.ByName = true
	return call
}

func named(name string) LaunchRequest {
	return LaunchRequest{Image: arn.Image(region, "app"), Name: name}
}

func (r *rig) must(call *Call, request LaunchRequest) *engine.Handle {
	r.t.Helper()
	vm := testkit.Must(r.Launch(r.t.Context(), call, request))(r.t)
	time.Sleep(time.Second)
	return vm
}

func (r *rig) refused(want string, parts ...string) func(any, error) {
	return func(_ any, err error) {
		r.t.Helper()
		if err == nil || ErrorName(err) != want {
			r.t.Fatalf("got %v, want %s", err, want)
		}
		testkit.Contains(r.t, err.Error(), parts...)
	}
}

func TestANameIsUniqueAmongAnOwnersLiveMicroVMs(t *testing.T) {
	run(t, func(r *rig) {
		ctx := r.t.Context()
		first := r.must(callBy("ada"), named("work"))
		r.refused(NameTaken, first.ID)(r.Launch(ctx, callBy("ada"), named("work")))
		r.refused(NameTaken, first.ID)(r.Fork(ctx, callBy("ada"), first.ID, ForkRequest{Count: 1, Name: "work"}))
		r.refused(UnknownName)(r.Find(byName(callBy("bob")), "work"))
		r.refused("ResourceNotFoundException")(r.Find(callBy("ada"), "work")) // as on AWS's routes
		if bobs := r.must(callBy("bob"), named("work")); testkit.Must(r.Find(byName(callBy("bob")), "work"))(r.t).ID != bobs.ID {
			r.t.Error("one owner's name found another's MicroVM")
		}

		testkit.Check(r.t, r.Terminate(ctx, byName(callBy("ada")), "work"))
		r.refused(UnknownName, first.ID, "has terminated")(r.Find(byName(callBy("ada")), "work"))
		testkit.Contains(r.t, r.log.String(), "operation=TerminateMicrovm region=us-east-1 resource="+first.ID)
		if second := r.must(callBy("ada"), named("work")); testkit.Must(r.Find(byName(callBy("ada")), "work"))(r.t).ID != second.ID {
			r.t.Error("the name does not find its new holder")
		}
	})
}

func TestOfRacingCallsOneLaunchesAndAllGetIt(t *testing.T) {
	run(t, func(r *rig) {
		var racers sync.WaitGroup
		var launches atomic.Int32
		found := make([]*engine.Handle, 50)
		for i := range found {
			racers.Go(func() {
				vm, launched, err := r.FindOrLaunch(r.t.Context(), callBy("ada"), named("work"))
				if err != nil {
					r.t.Error(err)
				}
				found[i] = vm
				if launched {
					launches.Add(1)
				}
			})
		}
		racers.Wait()
		all := r.engine.List()
		if len(all) != 1 || launches.Load() != 1 {
			r.t.Fatalf("%d calls launched %d MicroVMs", launches.Load(), len(all))
		}
		for i, vm := range found {
			if vm.ID != all[0].ID {
				r.t.Errorf("call %d got another", i)
			}
		}
	})
}

func TestOnlyANameWithNoLifetimeImpliesASuspendAtTheDeadline(t *testing.T) {
	run(t, func(r *rig) {
		limited, asked := named("limited"), named("")
		limited.Lifetime, asked.SuspendAtDeadline = time.Hour, true
		want := map[*engine.Handle]engine.State{
			r.must(callBy("ada"), named("work")): engine.Suspended, r.must(callBy("ada"), asked): engine.Suspended,
			r.must(callBy("ada"), limited): engine.Terminated, r.must(callBy("ada"), named("")): engine.Terminated,
		}
		parent := r.must(callBy("ada"), named(""))
		want[testkit.Must(r.Fork(r.t.Context(), callBy("ada"), parent.ID, ForkRequest{Count: 1, Name: "fork"}))(r.t)[0]] = engine.Suspended
		time.Sleep(DefaultMaxSuspended)
		for vm, state := range want {
			if got := vm.Status().State; got != state {
				r.t.Errorf("%+v is %s", vm.Launch, got)
			}
		}
	})
}

func TestLabelsSelectAndAForkHasThemWithItsParentsPrivateSettings(t *testing.T) {
	run(t, func(r *rig) {
		request := named("work")
		request.Labels = map[string]string{"user": "ada", "team": "red"}
		request.Private = engine.Private{Env: []string{"TOKEN=made-up"}, Egress: rules.Rules{Restricted: true}}
		parent := r.must(callBy("ada"), request)
		r.must(callBy("ada"), LaunchRequest{Image: request.Image, Labels: map[string]string{"user": "bob", "team": "red"}})
		child := testkit.Must(r.Fork(r.t.Context(), callBy("admin"), parent.ID, ForkRequest{Count: 1}))(r.t)[0]
		if child.Name != "" || child.Parent != parent.ID || child.Owner.Name != "admin" || !child.Private().Egress.Restricted {
			r.t.Errorf("the fork has %+v and %+v", child.Launch, child.Private())
		}

		stored := testkit.Must(json.Marshal(child.CurrentLaunch()))(r.t)
		var read engine.Launch
		testkit.Check(r.t, json.Unmarshal(stored, &read))
		testkit.Check(r.t, r.Catalog.OpenLaunch(&read))
		if strings.Contains(string(stored), "made-up") || read.Private.Env[0] != "TOKEN=made-up" {
			r.t.Errorf("%s was stored, and opens as %+v", stored, read.Private)
		}

		for labels, want := range map[string]int{"team=red": 3, "team=red user=ada": 2, "user=": 0, "team=red other=x": 0} {
			filter := Filter{Labels: map[string]string{}}
			for pair := range strings.FieldsSeq(labels) {
				key, value, _ := strings.Cut(pair, "=")
				filter.Labels[key] = value
			}
			if got := testkit.Must(r.List(callBy("admin"), filter))(r.t); len(got) != want {
				r.t.Errorf("%s finds %d, want %d", labels, len(got), want)
			}
		}
	})
}

func TestABadLaunchIsRefusedWithItsCause(t *testing.T) {
	run(t, func(r *rig) {
		many := map[string]string{}
		for i := range maxLabels + 1 {
			many[fmt.Sprint("key", i)] = ""
		}
		for cause, request := range map[string]LaunchRequest{
			`"a:b" cannot name`:       {Name: "a:b"},
			`"-a" cannot name`:        {Name: "-a"},
			"as ids do":               {Name: "microvm-1"},
			"at most 50 labels":       {Labels: many},
			"cannot be a label's key": {Labels: map[string]string{"a=b": ""}},
			"no control character":    {Labels: map[string]string{"a": "\x1b[2J"}},
			"NUL":                     {Private: engine.Private{Env: []string{"A=\x00"}}},
			"65536 bytes":             {Private: engine.Private{Env: []string{"A=" + strings.Repeat("x", maxVariableBytes)}}},
			"10.0.0.0/8":              {Private: engine.Private{Egress: rules.Rules{Restricted: true, Allow: []string{"10.0.0.0/8"}}}},
			"after its app exits":     {KeepAfterExit: 25 * time.Hour},
		} {
			request.Image = arn.Image(region, "app")
			r.refused("ValidationException", cause)(r.Launch(r.t.Context(), callBy("ada"), request))
		}
		vm := r.must(callBy("ada"), named(""))
		for _, d := range []time.Duration{0, r.MaxLifetime + time.Second} {
			r.refused("ValidationException", "from 1 to")(r.Extend(r.t.Context(), callBy("ada"), vm.ID, d))
		}
	})
}

func TestReuseNeverGivesAWiderNetworkThanWasAskedFor(t *testing.T) {
	run(t, func(r *rig) {
		with := func(name string, allow ...string) LaunchRequest {
			request := named(name)
			request.Private.Egress = rules.Rules{Restricted: true, Allow: allow}
			return request
		}
		r.must(callBy("ada"), named("open"))
		r.must(callBy("ada"), with("narrow", "a.example"))
		for _, c := range []struct {
			request LaunchRequest
			reused  bool
		}{
			{named("narrow"), true}, {with("narrow", "a.example"), true}, {with("narrow", "*.example", "10.0.0.0/8"), true},
			{with("narrow"), false}, {with("narrow", "b.example"), false}, {with("open", "a.example"), false},
		} {
			if _, _, err := r.FindOrLaunch(r.t.Context(), callBy("ada"), c.request); (err == nil) != c.reused {
				r.t.Errorf("%s with %+v gave %v", c.request.Name, c.request.Private.Egress, err)
			}
		}
	})
}
