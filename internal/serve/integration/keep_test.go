package integration

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

var (
	failing = fake.Fault{Err: syscall.EMFILE}
	hanging = fake.Fault{Hang: true}
)

// Whichever call meets a fault, in whichever operation, no MicroVM is lost once the fault has passed.
func TestAFaultAtAnyCallCostsNoMicroVM(t *testing.T) {
	for name, fault := range map[string]fake.Fault{"fails": failing, "hangs": hanging, "is cut": {Cut: true}} {
		for _, at := range fake.Calls {
			if fault.Cut && at == fake.Dial { // an app that hangs up on its hook is at fault
				continue
			}
			t.Run(string(at)+" "+name, func(t *testing.T) {
				run(t, func(s *site) {
					image := s.image("app", everyHook...)
					parent, toSuspend, toResume, toAdopt := s.running(image), s.running(image), s.suspended(image), s.running(image)
					child := testkit.Must(s.fork(parent, wire.Fork{Suspended: true}))(s.t)[0]

					s.crash(func() { s.runtime.Inject(fake.At(fault, at)) })
					for range 4 {
						_, _, _ = s.suspend(toSuspend), s.resume(toResume), s.resume(child)
						_, _ = s.fork(parent, wire.Fork{})
						time.Sleep(6 * time.Minute)
					}
					s.heal()
					time.Sleep(time.Minute)
					for _, vm := range []microVM{parent, toSuspend, toResume, toAdopt, child} {
						s.wantCount(vm, 1)
					}
				})
			})
		}
	}
}

func TestALaunchOutlastsAShortFault(t *testing.T) {
	for _, at := range []fake.Call{fake.Restore, fake.Activate, fake.Dial} {
		run(t, func(s *site) {
			image := s.image("app", everyHook...)
			s.runtime.Inject(fake.At(failing, at))
			unlucky := testkit.Must(s.launch(image))(s.t)
			testkit.Contains(s.t, s.wantAfter(time.Minute, unlucky, engine.Terminated).Reason, "Internal service error.")

			vm := testkit.Must(s.launch(image))(s.t)
			s.wantAfter(2*time.Second, vm, engine.Pending)
			s.heal()
			s.wantCount(vm, 0)
			s.wantLeft(1, 0)
		})
	}
}

func TestAForkThatCannotBeRestoredStaysSuspended(t *testing.T) {
	run(t, func(s *site) {
		parent := s.running(s.image("app"))
		s.runtime.Inject(fake.At(fake.Fault{Err: syscall.ENOSPC}, fake.Restore))
		child := testkit.Must(s.fork(parent, wire.Fork{}))(s.t)[0]
		testkit.Contains(s.t, s.wantAfter(time.Second, child, engine.Suspended).Reason, "could not be resumed")
		s.crash()
		s.wantCount(child, 1)
		if now := s.wantAfter(0, child, engine.Running); now.Reason != "" {
			s.t.Errorf("it still gives the reason %q", now.Reason)
		}
	})
}

func TestAVersionThatCannotBeLoadedCostsNoMicroVM(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app", everyHook...)
		running, suspended, unwanted := s.running(image), s.suspended(image), s.running(image)
		s.unloadable.Store(true)
		s.restart()
		s.wantAfter(time.Minute, running, engine.Running)
		testkit.Contains(s.t, s.log(), "secrets.key")
		for _, vm := range []microVM{running, suspended} {
			s.within(soon, "a request", func() { s.wantRefusal(errorOf(s.request(vm, "/")), "502") })
			s.within(soon, "a command", func() { s.wantRefusal(s.exec(vm), "500") })
			s.within(soon, "a fork", func() { s.wantRefusal(errorOf(s.fork(vm, wire.Fork{})), "500") })
		}
		s.wantRefusal(s.resume(suspended), "image")
		testkit.Check(s.t, s.terminate(unwanted))
		s.wantAfter(soon, unwanted, engine.Terminated)
		s.wantLeft(1, 1)

		s.unloadable.Store(false)
		s.restart()
		s.wantCount(running, 1)
		s.wantCount(suspended, 1)
	})
}

func TestAMissingSnapshotIsWaitedFor(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app"))
		s.restart(func() { testkit.Check(s.t, os.Rename(s.path("suspended"), s.path("elsewhere"))) })
		for range 5 {
			s.wantRefusal(errorOf(s.request(vm, "/")), "502")
			s.wantAfter(time.Second, vm, engine.Suspended)
		}
		testkit.Contains(s.t, s.log(), s.path("suspended", vm.ID))
		testkit.Check(s.t, errors.Join(os.RemoveAll(s.path("suspended")), os.Rename(s.path("elsewhere"), s.path("suspended"))))
		s.wantCount(vm, 1)
	})
}

func (s *site) wantSetAside(name, content string) {
	s.t.Helper()
	found := testkit.Must(filepath.Glob(filepath.Join(s.home.Damaged(), "*", name, fake.MemoryFile)))(s.t)
	if len(found) != 1 || string(testkit.Must(os.ReadFile(found[0]))(s.t)) != content {
		s.t.Errorf("%s was not set aside as it was: found %v", name, found)
	}
}

func TestADamagedSnapshotIsSetAside(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app"))
		testkit.WriteTree(s.t, s.path("suspended", vm.ID), map[string]string{fake.MemoryFile: "noise"})
		testkit.Check(s.t, s.resume(vm))
		testkit.Contains(s.t, s.wantAfter(time.Second, vm, engine.Terminated).Reason, "damaged")
		s.wantSetAside(vm.ID, "noise")
		s.wantLeft(0, 0)
	})
}

func TestASnapshotThatNoRecordNamesIsSetAside(t *testing.T) {
	run(t, func(s *site) {
		s.restart(func() {
			testkit.WriteTree(s.t, s.path("suspended", "microvm-unknown"), map[string]string{fake.MemoryFile: "count 7\n"})
		})
		s.wantSetAside("microvm-unknown", "count 7\n")
		s.wantLeft(0, 0)
	})
}

func TestARestoredGuestThatDoesNotAnswerIsNotTheAppsFault(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app", everyHook...))
		s.runtime.Inject(fake.At(hanging, fake.Dial, fake.Activity))
		testkit.Check(s.t, s.resume(vm))
		s.wantAfter(soon, vm, engine.Suspended)
		testkit.Contains(s.t, s.log(), "its guest does not answer")
		s.wantLeft(0, 1)
		s.heal()
		s.wantCount(vm, 1)
	})
}

func TestAGuestThatIsKilledWhileResumingLeavesItsSnapshot(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app", everyHook...))
		s.runtime.Inject(func(call fake.Call, g *fake.Guest) fake.Fault {
			if call == fake.Dial {
				g.End(runtime.Exit{Code: 137, Exceeded: "the machine ran out of memory"})
			}
			return fake.Fault{}
		})
		testkit.Check(s.t, s.resume(vm))
		s.wantAfter(soon, vm, engine.Suspended)
		s.heal()
		s.wantCount(vm, 1)
	})
}

func TestAGuestThatIsKilledBeforeItIsRecordedLeavesItsSnapshot(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app"))
		testkit.Check(s.t, s.resume(vm))
		s.disk.set(full)
		s.wantAfter(soon, vm, engine.Pending)
		s.runtime.Alive()[0].End(runtime.Exit{Code: 137, Exceeded: "the machine ran out of disk"})
		s.heal()
		s.wantAfter(soon, vm, engine.Suspended)
		s.wantCount(vm, 1)
	})
}

func TestAnIncompleteSnapshotIsNotCopied(t *testing.T) {
	run(t, func(s *site) {
		vm := s.suspended(s.image("app"))
		testkit.Check(s.t, os.Rename(s.path("suspended", vm.ID, fake.MemoryFile), s.path("elsewhere")))
		s.wantRefusal(errorOf(s.fork(vm, wire.Fork{Suspended: true})), "snapshot")
		s.wantRefusal(errorOf(s.save(vm, "saved")), "snapshot")
		s.wantLeft(0, 1)
	})
}

func TestAGuestThatLostItsSuspendHookGetsNoTrafficUntilItAnswers(t *testing.T) {
	run(t, func(s *site) {
		vm := s.running(s.image("app", engine.HookSuspend))
		s.runtime.Inject(fake.At(hanging, fake.Dial, fake.Activity))
		testkit.Check(s.t, s.suspend(vm))
		testkit.Contains(s.t, s.wantAfter(time.Minute, vm, engine.Suspending).Reason, "cannot be reached")
		s.heal()
		s.wantAfter(soon, vm, engine.Running)
	})
}

func TestAGuestThatStallsDuringAHookIsNotTheAppsFault(t *testing.T) {
	for _, stall := range []struct {
		at             fake.Call
		length, answer time.Duration
	}{{fake.Dial, 9 * step, 2 * step}, {fake.Activity, 30 * step, 30 * step}} {
		run(t, func(s *site) {
			vm := s.running(s.image("app", engine.HookSuspend))
			s.runtime.Answer = func(context.Context, *fake.Guest, string) int {
				time.Sleep(stall.answer)
				return http.StatusOK
			}
			s.runtime.Inject(fake.At(hanging, stall.at))
			testkit.Check(s.t, s.suspend(vm))
			time.Sleep(stall.length)
			s.heal()
			time.Sleep(soon)
			s.wantCount(vm, 1)
		})
	}
}
