package integration

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAChangeThatCannotBeStoredIsRefused(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		running, suspended := s.running(image), s.suspended(image)
		s.disk.set(full)
		s.wantRefusal(s.suspend(running), "500")
		s.wantRefusal(s.resume(suspended), "500")
		s.wantRefusal(errorOf(s.launch(image)), "500")
		s.wantRefusal(errorOf(s.fork(suspended, wire.Fork{Count: new(3)})), "500")
		for _, between := range []func(...func()){func(...func()) {}, s.crash} {
			between()
			s.wantAfter(time.Minute, running, engine.Running)
			s.wantAfter(0, suspended, engine.Suspended)
			s.wantLeft(1, 1)
		}
	})
}

func TestTerminateWorksOnAFullDiskAndLasts(t *testing.T) {
	for _, freed := range []bool{false, true} {
		run(t, func(s *site) {
			image := s.image("app")
			all := []microVM{s.running(image), s.suspended(image), testkit.Must(s.launch(image))(s.t)}
			s.disk.set(full)
			for _, vm := range all {
				testkit.Check(s.t, s.terminate(vm))
			}
			for _, vm := range all {
				s.wantAfter(soon, vm, engine.Terminated)
				if _, err := os.Stat(s.path("suspended", vm.ID)); err == nil {
					s.t.Error("its snapshot was not freed")
				}
			}
			if freed {
				s.heal()
				time.Sleep(soon)
				s.wantLeft(0, 0)
			}
			s.crash()
			for _, vm := range all {
				testkit.Contains(s.t, s.wantAfter(time.Second, vm, engine.Terminated).Reason, "Success.")
			}
			s.wantLeft(0, 0)
		})
	}
}

func TestAResumeKeepsItsSnapshotUntilItIsStored(t *testing.T) {
	for _, freed := range []bool{false, true} {
		run(t, func(s *site) {
			vm := s.suspended(s.image("app"))
			testkit.Check(s.t, s.resume(vm))
			s.disk.set(full)
			s.wantAfter(time.Minute, vm, engine.Pending) // or a crash would undo what its callers had seen
			want := 1
			if freed {
				s.heal()
				want = testkit.Must(s.request(vm, "/add"))(s.t)
			}
			s.crash()
			s.wantCount(vm, want)
			s.wantLeft(1, 0)
		})
	}
}

func TestAForkMakesAllOrNoneAcrossACrash(t *testing.T) {
	run(t, func(s *site) {
		parent := s.suspended(s.image("app"))
		fork := wire.Fork{Count: new(20), Suspended: true, ClientToken: "once"}
		s.disk.freezeAfterChild.Store(true)
		first := inBackground(func() error { return errorOf(s.fork(parent, fork)) })
		s.crash()
		testkit.Check(s.t, <-first) // from the old server, which no caller would have heard
		children := testkit.Must(s.fork(parent, fork))(s.t)
		if len(children) != 20 || len(s.engine.List()) != 21 {
			s.t.Fatalf("the repeat gave %d children, and there are %d MicroVMs", len(children), len(s.engine.List()))
		}
		s.wantCount(children[19], 1)
	})
}

func TestAFailureKeepsTheSnapshotUntilItIsStored(t *testing.T) {
	for _, freed := range []bool{false, true} {
		run(t, func(s *site) {
			vm := s.suspended(s.image("app", engine.HookResume))
			s.runtime.Answer = func(context.Context, *fake.Guest, string) int { return http.StatusInternalServerError }
			testkit.Check(s.t, s.resume(vm))
			s.disk.set(full)
			s.wantAfter(soon, vm, engine.Terminated)
			if freed {
				s.heal()
				time.Sleep(soon)
				s.wantLeft(0, 0)
			}
			s.crash()
			testkit.Contains(s.t, s.wantAfter(soon, vm, engine.Terminated).Reason, "Resume lifecycle hook")
			s.wantLeft(0, 0)
		})
	}
}

func TestTerminateKeepsTheSnapshotUntilItIsStored(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app"))
		s.disk.set(frozen)
		s.wantRefusal(s.terminate(vm), "Repeat the call")
		s.crash()
		s.wantCount(vm, 1)
	})
}
