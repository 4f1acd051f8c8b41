package integration

import (
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

const noCapacity = "InsufficientCapacityException"

func TestNoSnapshotIsTakenIntoTheDisksReserve(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		running, suspended := s.running(image), s.suspended(image)
		s.freeDisk.Store(-1)
		s.wantRefusal(errorOf(s.fork(running, wire.Fork{Suspended: true})), noCapacity, "disk")
		s.wantRefusal(errorOf(s.fork(suspended, wire.Fork{Suspended: true})), noCapacity, "disk")
		s.wantRefusal(errorOf(s.save(running, "saved")), noCapacity, "disk")
		s.wantRefusal(s.suspend(running), noCapacity, "disk")
		s.wantAfter(90*time.Minute, running, engine.Running) // nor for idleness
		s.wantLeft(1, 1)

		s.wantCount(suspended, 1)
		s.wantCount(s.running(image), 1)
		testkit.Check(s.t, s.terminate(running))
	})
}

func TestAGuestThatIsInMemoryNeedsNoMore(t *testing.T) {
	run(t, func(s *site) {
		vm := s.running(s.image("app"))
		testkit.Check(s.t, s.suspend(vm))
		s.wantAfter(time.Second, vm, engine.Suspended)
		s.freeMemory.Store(0)
		testkit.Check(s.t, s.resume(vm))
		s.wantAfter(time.Second, vm, engine.Running)
	})
}

func TestAResumeAskedDuringASuspendIsAdmittedToo(t *testing.T) {
	run(t, func(s *site) {
		vm := s.running(s.image("app"))
		s.runtime.Inject(fake.At(failing, fake.Standby)) // so the guest leaves memory
		testkit.Check(s.t, s.suspend(vm))
		testkit.Check(s.t, s.resume(vm))
		s.freeMemory.Store(0)
		testkit.Contains(s.t, s.wantAfter(time.Second, vm, engine.Suspended).Reason, "memory")
		s.wantLeft(0, 1)
	})
}
