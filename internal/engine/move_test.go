package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

// machine is one engine of a fleet.
type machine struct {
	*rig
	journal *journal
	version *engine.Version
}

func newMachine(t *testing.T, rt *fake.Runtime, adjust ...func(*engine.Options)) *machine {
	j := &journal{records: map[string]engine.Record{}}
	r := newRig(t, rt, 0, append(adjust, func(o *engine.Options) { o.Journal = j })...)
	return &machine{r, j, r.load(allHooks)}
}

func granted() error             { return nil }
func sent(context.Context) error { return nil }

func (m *machine) running(launch engine.Launch) *engine.MicroVM {
	m.t.Helper()
	vm := testkit.Must(m.Receive(engine.NewRecord(&m.version.Image, launch), m.version, engine.ByRequest, granted))(m.t)
	m.after(time.Second, vm, engine.Running)
	return vm
}

func (m *machine) suspended(launch engine.Launch) *engine.MicroVM {
	m.t.Helper()
	vm := m.running(launch)
	testkit.Check(m.t, vm.Suspend())
	m.after(time.Minute, vm, engine.Suspended)
	return vm
}

// parcel is a MicroVM that is in no engine.
type parcel struct {
	engine.Record
	dir string
}

func (m *machine) leave(vm *engine.MicroVM) parcel {
	m.t.Helper()
	p := parcel{dir: m.t.TempDir()}
	testkit.Check(m.t, vm.Leave(m.t.Context(), p.dir, sent))
	testkit.Check(m.t, json.Unmarshal(testkit.Must(json.Marshal(vm.Record()))(m.t), &p.Record))
	return p
}

func (m *machine) unpack(p parcel) {
	m.t.Helper()
	testkit.Check(m.t, m.options.Snapshots.SnapshotAt(p.dir).LinkTo(m.options.Snapshots.Suspended(p.ID)))
}

func (m *machine) receive(p parcel) *engine.MicroVM {
	m.t.Helper()
	m.unpack(p)
	return testkit.Must(m.Receive(p.Record, m.version, engine.ByRequest, granted))(m.t)
}

// add raises the count in the memory of the machine's one guest.
func (m *machine) add() {
	m.t.Helper()
	conn := testkit.Must(m.runtime.Alive()[0].Dial(m.t.Context(), 8080))(m.t)
	defer conn.Close()
	testkit.Check(m.t, testkit.Must(http.NewRequest(http.MethodGet, "http://app/add", nil))(m.t).Write(conn))
	synctest.Wait()
}

func (m *machine) wantCounts(want ...int) {
	m.t.Helper()
	var got []int
	for _, g := range m.runtime.Alive() {
		got = append(got, g.State().Count)
	}
	if !slices.Equal(got, want) {
		m.t.Errorf("its guests have the counts %v, want %v", got, want)
	}
}

func (r *rig) wantEvents(want ...engine.EventKind) {
	r.t.Helper()
	r.locked(func() {
		if !slices.EqualFunc(r.events, want, func(e engine.Event, kind engine.EventKind) bool { return e.Kind == kind }) {
			r.t.Errorf("got the events %+v, want %v", r.events, want)
		}
	})
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

// wantMoved tries every call that could change, copy or wait for a MicroVM.
func wantMoved(t *testing.T, vm *engine.MicroVM) {
	t.Helper()
	ctx := t.Context()
	for call, err := range map[string]error{
		"Resume": vm.Resume(), "Suspend": vm.Suspend(), "Terminate": vm.Terminate(), "Admit": vm.Admit(ctx), "SetDeadline": vm.SetDeadline(time.Now()),
		"ChangePreviews": vm.ChangePreviews(func(p []engine.Preview) ([]engine.Preview, error) { return p, nil }),
		"ChangePrivate":  vm.ChangePrivate(ctx, engine.Private{}, engine.Sealed{}),
		"CopyTo":         errorOf(vm.CopyTo(ctx, t.TempDir())),
		"Fork":           errorOf(vm.Fork(ctx, engine.Fork{Count: 1})),
		"Await":          errorOf(vm.Await(ctx, func(s engine.State) bool { return s == engine.Terminated })),
	} {
		wantError(t, call, err, engine.ErrMoved)
	}
}

func TestAMicroVMMovesThereAndBackWithItsMemoryAndItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there := newMachine(t, &fake.Runtime{}), newMachine(t, &fake.Runtime{})
		first := here.running(engine.Launch{Name: "work", Lifetime: time.Hour, MaxSuspended: time.Hour})
		here.add()
		testkit.Check(t, first.Move())
		p := here.leave(first)
		wantMoved(t, first)
		testkit.Check(t, here.Forget(first))
		wantMoved(t, first)
		here.wantCounts()
		if here.Get(p.ID) != nil || here.Named("", "work") != nil || len(here.journal.all()) > 0 || here.options.Snapshots.Suspended(p.ID).Exists() {
			t.Error("something is left of it")
		}

		second := there.receive(p)
		there.after(time.Minute, second, engine.Running)
		there.add()
		testkit.Check(t, second.Move())
		third := here.receive(there.leave(second))
		testkit.Check(t, here.Forget(first)) // a late repeat
		here.after(time.Second, third, engine.Running)
		here.wantCounts(2)
		if here.Get(first.ID) != third || len(here.journal.all()) != 1 || !third.Deadline().Equal(first.Deadline()) {
			t.Errorf("it came back as %+v, with %d records", third.Record(), len(here.journal.all()))
		}
		here.wantHooks("run", "add", "suspend", "resume")
		here.wantEvents(engine.EventLaunched, engine.EventStarted, engine.EventSuspended, engine.EventResumed)
		there.wantEvents(engine.EventResumed, engine.EventSuspended)
	})
}

func TestCallsWaitUntilAMovingMicroVMHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{})
		vm := m.running(engine.Launch{AutoResume: true})
		testkit.Check(t, vm.Move())
		request := inBackground(func() error { return vm.Admit(t.Context()) })
		change := inBackground(func() error { return vm.ChangePrivate(t.Context(), engine.Private{}, engine.Sealed{}) })
		testkit.Check(t, vm.Resume())
		m.after(time.Minute, vm, engine.Suspended)
		if len(request)+len(change) > 0 {
			t.Error("a call did not wait")
		}
		if !m.leave(vm).Progress.Moving {
			t.Error("its record does not ask for a resume")
		}
		wantError(t, "the request", <-request, engine.ErrMoved)
		wantError(t, "the change", <-change, engine.ErrMoved)
	})
}

func TestASuspendDuringAMoveKeepsItSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{})
		vm := m.running(engine.Launch{})
		testkit.Check(t, vm.Move())
		testkit.Check(t, vm.Leave(t.Context(), t.TempDir(), func(context.Context) error { return vm.Suspend() }))
		if record := vm.Record(); record.Progress.Moving || !record.Progress.Leaving || record.Status.State != engine.Suspended {
			t.Errorf("its record is %+v", record)
		}
	})
}

func TestAMoveThatFailsCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{Answer: func(_ context.Context, _ *fake.Guest, name string) int {
			if name == "suspend" {
				return 500
			}
			return 200
		}})
		vm := m.running(engine.Launch{})
		m.runtime.Inject(fake.At(fake.Fault{Err: syscall.ENOSPC}, fake.Snapshot))
		testkit.Check(t, vm.Move())
		wantError(t, "Leave", vm.Leave(t.Context(), t.TempDir(), sent), engine.ErrResumed)
		testkit.Check(t, vm.Admit(t.Context()))

		m.runtime.Inject(nil)
		testkit.Check(t, vm.Move())
		wantError(t, "a failed upload", vm.Leave(t.Context(), t.TempDir(), func(context.Context) error { return syscall.EIO }), syscall.EIO)
		m.journal.refuse(func(r engine.Record) bool { return r.Progress.Leaving })
		if vm.Leave(t.Context(), t.TempDir(), sent) == nil || vm.Record().Progress.Leaving {
			t.Error("it has left, though that was not stored")
		}
		m.journal.refuse(nil)
		m.leave(vm)
	})
}

func TestAResumeOrATerminationDuringTheUploadWins(t *testing.T) {
	for _, c := range []struct {
		call  func(*engine.MicroVM) error
		want  error
		state engine.State
	}{
		{(*engine.MicroVM).Resume, engine.ErrResumed, engine.Running},
		{(*engine.MicroVM).Terminate, engine.ErrTerminated, engine.Terminated},
		{func(vm *engine.MicroVM) error { return errors.Join(vm.Resume(), vm.Suspend()) }, engine.ErrResumed, engine.Suspended},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMachine(t, &fake.Runtime{})
			vm := m.suspended(engine.Launch{})
			wantError(t, "Leave", vm.Leave(t.Context(), t.TempDir(), func(ctx context.Context) error {
				testkit.Check(t, c.call(vm))
				<-ctx.Done()
				synctest.Wait()
				return nil
			}), c.want)
			m.after(time.Second, vm, c.state)
			if m.journal.all()[0].Progress.Leaving {
				t.Error("its record says that it has left")
			}
		})
	}
}

// slowLeave holds the write that says a MicroVM has left.
type slowLeave struct {
	engine.Journal
	released chan struct{}
}

func (j slowLeave) Put(records ...engine.Record) error {
	if records[0].Progress.Leaving {
		<-j.released
	}
	return j.Journal.Put(records...)
}

func TestOnlyOneOfLeaveAndACallDuringItsWriteSucceeds(t *testing.T) {
	for _, c := range []struct {
		call                func(*engine.MicroVM) error
		wantCall, wantLeave error
		state               engine.State
	}{
		{(*engine.MicroVM).Resume, engine.ErrMoved, nil, engine.Suspended},
		{(*engine.MicroVM).Terminate, nil, engine.ErrTerminated, engine.Terminated},
	} {
		synctest.Test(t, func(t *testing.T) {
			j, released := &journal{records: map[string]engine.Record{}}, make(chan struct{})
			r := newRig(t, &fake.Runtime{}, 0, func(o *engine.Options) { o.Journal = slowLeave{j, released} })
			vm := (&machine{r, j, r.load(allHooks)}).suspended(engine.Launch{})
			left := inBackground(func() error { return vm.Leave(t.Context(), t.TempDir(), sent) })
			called := inBackground(func() error { return c.call(vm) })
			close(released)
			wantError(t, "the call", <-called, c.wantCall)
			wantError(t, "Leave", <-left, c.wantLeave)
			r.after(time.Minute, vm, c.state)
			if record := j.all()[0]; record.Progress.Leaving != (c.wantLeave == nil) || record.Status.State != c.state {
				t.Errorf("its record is %+v", record)
			}
		})
	}
}

func TestAMicroVMThatHasLeftNeverRunsAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{})
		vm := m.suspended(engine.Launch{AutoResume: true, MaxSuspended: time.Hour})
		m.leave(vm)
		vm = m.restart(m.journal, func() {})
		wantMoved(t, vm)
		m.after(2*time.Hour, vm, engine.Suspended) // it may be running elsewhere, so its time here does not count
		m.wantCounts()
		testkit.Must(os.Stat(filepath.Join(m.leave(vm).dir, fake.MemoryFile)))(t)
		testkit.Check(t, m.Forget(vm))
		if record := vm.Record(); !record.Progress.Leaving || len(m.journal.all()) > 0 {
			t.Errorf("the end of its copy could pass for its own: %+v", record)
		}
		m.wantHooks("run", "suspend")
	})
}

func TestAMoveGoesOnAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there := newMachine(t, &fake.Runtime{}), newMachine(t, &fake.Runtime{})
		vm := here.running(engine.Launch{})
		here.add()
		testkit.Check(t, vm.Move())
		here.after(time.Second, vm, engine.Suspended)
		p := here.leave(here.restart(here.journal, func() {}))
		there.after(time.Second, there.receive(p), engine.Running)
		there.wantCounts(1)
		if !p.Progress.Moving {
			t.Error("its record does not ask for a resume")
		}
	})
}

func TestARefusedReceiveRunsNothingAndKeepsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free atomic.Int64
		free.Store(40 << 20) // one guest
		here, there := newMachine(t, &fake.Runtime{}), newMachine(t, &fake.Runtime{}, func(o *engine.Options) { o.FreeMemory = free.Load })
		p := here.leave(here.suspended(engine.Launch{}))
		there.unpack(p)
		receive := func(record engine.Record, claim func() error) error {
			return errorOf(there.Receive(record, there.version, engine.ByRequest, claim))
		}
		unwanted := func() error { t.Error("a claim was spent"); return nil }

		free.Store(0)
		wantError(t, "a full machine", receive(p.Record, unwanted), engine.ErrCapacity)
		free.Store(40 << 20)
		ended, inGuest := p.Record, p.Record
		ended.End("")
		wantError(t, "an ended record", receive(ended, unwanted), engine.ErrTerminated)
		if inGuest.Progress.Guest = "guest"; receive(inGuest, unwanted) == nil {
			t.Error("a record that names a guest was received")
		}
		for _, record := range []engine.Record{p.Record, engine.NewRecord(&there.version.Image, engine.Launch{})} {
			wantError(t, "a refused claim", receive(record, func() error { return syscall.EBUSY }), syscall.EBUSY)
		}
		there.journal.refuse(func(engine.Record) bool { return true })
		if receive(p.Record, granted) == nil {
			t.Error("it was received, though that was not stored")
		}
		there.journal.refuse(nil)
		synctest.Wait()
		there.wantCounts()
		there.wantEvents()

		claimed := make(chan error)
		first := inBackground(func() error { return receive(p.Record, func() error { return <-claimed }) })
		second := inBackground(func() error { return receive(p.Record, unwanted) })
		close(claimed)
		testkit.Check(t, <-first)
		wantError(t, "a repeat", <-second, engine.ErrPresent)
		there.after(time.Second, there.Get(p.ID), engine.Running)
		there.wantCounts(0)

		there.Close(t.Context())
		wantError(t, "a closed engine", receive(engine.NewRecord(&there.version.Image, engine.Launch{}), unwanted), engine.ErrClosed)
	})
}

func TestForgetEndsAMicroVMThatHasNotLeftWithNoHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{})
		testkit.Check(t, m.Forget(m.running(engine.Launch{})))
		m.wantCounts()
		m.wantHooks("run")
		if len(m.List())+len(m.journal.all()) > 0 {
			t.Error("something is left of it")
		}
	})
}

func TestACopyStartsElsewhereAsAFork(t *testing.T) {
	for suspend, hooks := range map[bool][]string{false: {"run"}, true: {"resume", "run"}} {
		synctest.Test(t, func(t *testing.T) {
			here, there := newMachine(t, &fake.Runtime{}), newMachine(t, &fake.Runtime{})
			parent, state := here.running(engine.Launch{}), engine.Running
			here.add()
			if suspend {
				testkit.Check(t, parent.Suspend())
				state = engine.Suspended
			}
			dir := t.TempDir()
			owesResume := testkit.Must(parent.CopyTo(t.Context(), dir))(t)
			here.after(time.Second, parent, state)
			if suspend && testkit.Must(parent.Record().CheckCopy())(t) != owesResume {
				t.Error("its record disagrees about the resume hook")
			}
			child := there.receive(parcel{engine.NewFork(&there.version.Image, engine.Launch{}, owesResume), dir})
			there.after(time.Second, child, engine.Running)
			there.wantCounts(1)
			there.wantHooks(hooks...)
		})
	}
}
