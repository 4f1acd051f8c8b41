package integration

import (
	"context"
	"net/http"
	goruntime "runtime"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

// stuck leaves a MicroVM waiting for its guest, in each of the ways that it can.
var stuck = map[string]func(*site, string, fake.Fault) microVM{
	"launching": func(s *site, image string, fault fake.Fault) microVM {
		s.runtime.Inject(fake.At(fault, fake.Calls...))
		return testkit.Must(s.launch(image))(s.t)
	},
	"running":    stuckIn(func(*server, microVM) error { return nil }),
	"suspending": stuckIn((*server).suspend),
	"forking":    stuckIn(func(s *server, vm microVM) error { return errorOf(s.fork(vm, wire.Fork{})) }),
	"saving":     stuckIn(func(s *server, vm microVM) error { return errorOf(s.save(vm, "saved")) }),
	"in exec":    stuckIn((*server).exec),
	"resuming": func(s *site, image string, fault fake.Fault) microVM {
		vm := s.suspended(image)
		s.runtime.Inject(fake.At(fault, fake.Calls...))
		testkit.Check(s.t, s.resume(vm))
		return vm
	},
	"being adopted": func(s *site, image string, fault fake.Fault) microVM {
		vm := s.running(image)
		s.crash(func() { s.runtime.Inject(fake.At(fault, fake.Calls...)) })
		return vm
	},
}

func stuckIn(begin func(*server, microVM) error) func(*site, string, fake.Fault) microVM {
	return func(s *site, image string, fault fake.Fault) microVM {
		vm, server := s.running(image), s.server
		s.runtime.Inject(fake.At(fault, fake.Calls...))
		inBackground(func() error { return begin(server, vm) })
		return vm
	}
}

func forEachStuckMicroVM(t *testing.T, test func(*site, microVM)) {
	for name, stick := range stuck {
		for cause, fault := range map[string]fake.Fault{"a stopped guest": hanging, "a frozen disk": {Block: true}} {
			t.Run(name+" with "+cause, func(t *testing.T) {
				run(t, func(s *site) {
					vm := stick(s, s.image("app", engine.HookTerminate), fault)
					time.Sleep(time.Second)
					test(s, vm)
				})
			})
		}
	}
}

func TestNoGuestHangsTerminate(t *testing.T) {
	forEachStuckMicroVM(t, func(s *site, vm microVM) {
		testkit.Check(s.t, s.terminate(vm))
		testkit.Contains(s.t, s.wantAfter(soon, vm, engine.Terminated).Reason, "Success.")
		if alive := len(s.runtime.Alive()); alive > 0 {
			s.t.Errorf("%d guests are left", alive)
		}
		s.heal()
		time.Sleep(time.Second)
		s.wantLeft(0, 0)
	})
}

func TestNoGuestHangsAShutdown(t *testing.T) {
	forEachStuckMicroVM(t, func(s *site, vm microVM) {
		s.within(soon, "Detach", s.detach)
		s.crash()
		testkit.Must(s.request(vm, "/"))(s.t)
	})
	forEachStuckMicroVM(t, func(s *site, _ microVM) {
		ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
		defer cancel()
		s.within(2*soon, "Close", func() { s.engine.Close(ctx) })
	})
}

func TestHungRestoresHoldUpNoOtherLaunch(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		hung := make(chan struct{})
		s.runtime.Inject(func(call fake.Call, _ *fake.Guest) fake.Fault {
			select {
			case <-hung:
				return fake.Fault{}
			default:
				return fake.Fault{Hang: call == fake.Restore}
			}
		})
		for range goruntime.GOMAXPROCS(0) {
			testkit.Must(s.launch(image))(s.t)
		}
		time.Sleep(time.Second)
		close(hung)
		s.wantAfter(soon, testkit.Must(s.launch(image))(s.t), engine.Running)
	})
}

func TestOnAFrozenDiskOnlyWritesWait(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		vm, other := s.running(image), s.running(image)
		s.disk.set(frozen)
		writes := []<-chan error{
			inBackground(func() error { return errorOf(s.launch(image)) }),
			inBackground(func() error { return s.suspend(vm) }),
			inBackground(func() error { return s.terminate(other) }),
		}
		s.within(time.Millisecond, "reading", func() {
			s.wantAfter(0, vm, engine.Running)
			s.wantCount(vm, 1)
			testkit.Check(s.t, s.exec(vm))
			for _, path := range []string{microVMs, "/2025-09-09/microvm-images"} {
				testkit.Must(call[struct{}](s.server, http.MethodGet, path, nil))(s.t)
			}
		})
		s.within(soon, "writing", func() {
			for _, write := range writes {
				s.wantRefusal(<-write, "disk")
			}
		})
		s.wantAfter(soon, other, engine.Terminated)
		s.wantRefusal(s.terminate(other), "disk")

		s.heal()
		s.wantAfter(soon, vm, engine.Running)
		testkit.Check(s.t, s.terminate(other))
		s.crash()
		s.wantAfter(time.Second, other, engine.Terminated)
		s.wantLeft(1, 0) // the refused launch has made nothing
	})
}

func TestARequestDuringASuspendIsHeldAndServed(t *testing.T) {
	run(t, func(s *site) {
		vm := s.running(s.image("app", everyHook...))
		testkit.Check(s.t, s.suspend(vm))
		s.wantAfter(step/2, vm, engine.Suspending)
		s.freeMemory.Store(0) // its guest has not left memory
		s.wantCount(vm, 1)
	})
}

func TestARequestInFlightIsAnsweredBeforeASnapshot(t *testing.T) {
	for _, snapshot := range []func(*server, microVM) error{
		(*server).suspend,
		func(s *server, vm microVM) error { return errorOf(s.fork(vm, wire.Fork{})) },
	} {
		run(t, func(s *site) {
			s.runtime.Answer = func(context.Context, *fake.Guest, string) int {
				time.Sleep(step)
				return http.StatusOK
			}
			vm := s.running(s.image("app"))
			answer := inBackground(func() error { return errorOf(s.request(vm, "/add")) })
			testkit.Check(s.t, snapshot(s.server, vm))
			testkit.Check(s.t, <-answer)
			s.wantCount(vm, 2)
		})
	}
}
