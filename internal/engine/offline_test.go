package engine_test

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (m *machine) wantExpiry(vm *engine.MicroVM, record engine.Record) {
	m.t.Helper()
	at, reason := record.Expiry()
	m.wantReason(vm, reason)
	if ended := vm.Status().TerminatedAt; !ended.Equal(at) {
		m.t.Errorf("it ended %s after its launch, and its record says %s", ended.Sub(vm.StartedAt), at.Sub(vm.StartedAt))
	}
}

func TestARecordExpiresWhenItsEngineWouldEndIt(t *testing.T) {
	idle := func(suspended time.Duration) *engine.IdlePolicy {
		return &engine.IdlePolicy{MaxIdle: time.Minute, MaxSuspended: suspended}
	}
	for name, c := range map[string]struct {
		launch engine.Launch
		asked  bool
	}{
		"by default":                  {engine.Launch{}, true},
		"its lifetime":                {engine.Launch{Lifetime: time.Hour}, true},
		"the idle policy":             {engine.Launch{Lifetime: time.Hour, Idle: idle(10 * time.Minute)}, false},
		"a lifetime before that":      {engine.Launch{Lifetime: time.Hour, Idle: idle(5 * time.Hour)}, false},
		"a suspend that is not idle":  {engine.Launch{Lifetime: time.Hour, Idle: idle(10 * time.Minute)}, true},
		"past its deadline":           {engine.Launch{Lifetime: time.Hour, MaxSuspended: 5 * time.Hour, Idle: idle(10 * time.Minute)}, false},
		"before its deadline":         {engine.Launch{Lifetime: time.Hour, MaxSuspended: 10 * time.Minute}, true},
		"a suspend at first deadline": {engine.Launch{Lifetime: time.Minute, SuspendAtDeadline: true, MaxSuspended: time.Hour}, false},
	} {
		for _, extension := range []time.Duration{0, time.Minute, 2 * time.Hour} {
			t.Run(name+" "+extension.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					m := newMachine(t, &fake.Runtime{})
					vm := m.running(c.launch)
					if c.asked {
						testkit.Check(t, vm.Suspend())
					}
					m.after(2*time.Minute, vm, engine.Suspended)
					record := vm.Record()
					if extension > 0 {
						record.SetDeadline(time.Now().Add(extension))
						testkit.Check(t, vm.SetDeadline(time.Now().Add(extension)))
					}
					if !record.CurrentDeadline().Equal(vm.Deadline()) {
						t.Errorf("its deadline is %s, and its record says %s", vm.Deadline(), record.CurrentDeadline())
					}
					m.wantExpiry(vm, record)
				})
			})
		}
	}
}

func TestANewForksRecordExpiresAsASuspendedForkDoes(t *testing.T) {
	for _, launch := range []engine.Launch{{}, {Lifetime: time.Hour}, {Lifetime: time.Hour, MaxSuspended: 5 * time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			m := newMachine(t, &fake.Runtime{})
			child := m.fork(m.running(engine.Launch{}), engine.Fork{Count: 1, Launch: launch, Suspended: true})[0]
			m.wantExpiry(child, engine.NewFork(&m.version.Image, launch, false))
		})
	}
}

func TestTheRecordOfAnAppThatHasExited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{Commands: func(time.Duration) guest.CommandReply { return guest.CommandReply{} }})
		vm := m.running(engine.Launch{KeepAfterExit: 10 * time.Minute})
		m.runtime.Alive()[0].ExitApp(3)
		m.after(time.Second, vm, engine.Running)
		testkit.Check(t, vm.Move())
		m.after(time.Second, vm, engine.Suspended)
		if _, err := vm.Record().CheckCopy(); err == nil {
			t.Error("it can be copied")
		}
		m.wantExpiry(vm, vm.Record())
	})
}

func TestARecordEndsAsItsEngineWouldEndIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, &fake.Runtime{})
		vm := m.suspended(engine.Launch{Sealed: engine.Sealed{Data: []byte("sealed")}})
		testkit.Check(t, vm.ChangePreviews(func([]engine.Preview) ([]engine.Preview, error) { return []engine.Preview{{ID: "link"}}, nil }))
		record := vm.Record()
		record.Launch.Private.Env = []string{"TOKEN=made-up"}
		record.End("")
		testkit.Check(t, vm.Terminate())
		<-vm.Done()
		if want := vm.Record(); !reflect.DeepEqual(record, want) {
			t.Errorf("got %+v, want %+v", record, want)
		}
	})
}
