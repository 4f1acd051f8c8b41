package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
)

// State is a MicroVM's state, spelled as AWS does.
type State string

// A resume passes through Pending, as it does on AWS.
const (
	Pending     State = "PENDING"
	Running     State = "RUNNING"
	Suspending  State = "SUSPENDING"
	Suspended   State = "SUSPENDED"
	Terminating State = "TERMINATING"
	Terminated  State = "TERMINATED"
)

// startupGrace is how long after its launch an app whose snapshot was taken
// in mid start-up may take to listen.
const startupGrace = 10 * time.Second

var (
	// ErrTerminated refuses a change to a MicroVM that has ended or is ending.
	ErrTerminated = errors.New("the MicroVM has been terminated")
	// ErrNotRunning refuses traffic to a MicroVM that is not running and will not be woken.
	ErrNotRunning = errors.New("the MicroVM is not running")
)

// Launch is what a caller chooses for one MicroVM.
type Launch struct {
	// Payload goes to the run hook. It is empty in a MicroVM's own Launch.
	Payload string `json:"-"`
	// Idle is nil for a MicroVM that is never suspended for idleness.
	Idle *IdlePolicy `json:"idle"`
	// Lifetime counts suspended time too. Zero means MaxLifetime.
	Lifetime time.Duration `json:"lifetime"`

	// The engine only carries these.
	Region            string   `json:"region"`
	ExecutionRoleARN  string   `json:"executionRoleArn"`
	IngressConnectors []string `json:"ingressConnectors"`
	EgressConnectors  []string `json:"egressConnectors"`
	KMSKey            string   `json:"kmsKey"`
	LogsDisabled      bool     `json:"logsDisabled"`
	// ClientToken and RequestDigest let a repeated call be told from a new one, after a restart too.
	ClientToken   string `json:"clientToken,omitempty"`
	RequestDigest string `json:"requestDigest,omitempty"`
}

// IdlePolicy says what becomes of a MicroVM whose endpoint is quiet.
type IdlePolicy struct {
	// MaxIdle is when it is suspended.
	MaxIdle time.Duration `json:"maxIdle"`
	// MaxSuspended is when it is terminated after that. Zero skips the suspension.
	MaxSuspended time.Duration `json:"maxSuspended"`
	// AutoResume lets a request wake it, however it was suspended.
	AutoResume bool `json:"autoResume"`
}

// Status is the part of a MicroVM that changes.
type Status struct {
	State State `json:"state"`
	// Reason says why it is Terminated or, before that, why it cannot run.
	Reason       string    `json:"reason"`
	TerminatedAt time.Time `json:"terminatedAt"`
}

// MicroVM is one restored copy of a version. Its exported fields never change,
// and its methods are safe for concurrent use.
//
// The methods only move it into a passing state, such as Suspending. The work
// is done by its own goroutine, in lifecycle.go.
type MicroVM struct {
	Launch
	ID        string
	Endpoint  string
	StartedAt time.Time
	Version   *Version

	engine *Engine
	// working ends when the MicroVM is to terminate, and cuts short any other transition.
	working     context.Context
	stopWorking context.CancelFunc
	// leaving bounds the terminate hook.
	leaving     context.Context
	abandonHook context.CancelFunc
	// done ends when it is Terminated.
	done     context.Context
	markDone context.CancelFunc
	print    func(runtime.Line)
	// forked and asleep are Progress's Forked and Asleep.
	forked, asleep bool
	// jobs are done by its goroutine while it is Running or Suspended.
	jobs chan func()

	lastActive atomic.Int64 // time since StartedAt
	awaiting   atomic.Int64 // requests that have no answer yet

	// Only its goroutine uses these.

	// metadata lasts through suspends, so that the tokens that it gave out do.
	metadata http.Handler
	// spare is the guest that its launch was given, until that is taken into use.
	spare runtime.Guest
	// halted is set while the guest waits for Continue.
	halted bool
	// stepBegan is when it took up the present state.
	stepBegan time.Time

	mu       sync.Mutex
	progress progress
	// payload is dropped at the end, since it may be a secret.
	payload string
	// ending is nil until it is Terminating, and terminatedAt zero until it is Terminated.
	ending       *ending
	terminatedAt time.Time
	// unsaved says that the stored record is behind, and endSaved that it has the MicroVM as ending.
	unsaved, endSaved bool
	changed           chan struct{} // closed and replaced at each change of state
	// guest is nil while there is none, and dozer unless it was suspended a moment ago. Only its goroutine sets them.
	guest runtime.Guest
	dozer *dozer
	// unreachable tells callers why its guest cannot be used for now.
	unreachable string
	// requests counts those of the endpoint that are on their way through the guest.
	requests int
	// copying holds new requests while a running guest is copied. With cutOff, those under way get no new connection.
	copying, cutOff bool
	// reservation gives back the memory that was set aside for the guest. It is nil if none was.
	reservation func()
}

func newMicroVM(e *Engine, id string, version *Version, launch Launch) *MicroVM {
	vm := &MicroVM{
		Launch:    launch,
		ID:        id,
		StartedAt: time.Now(),
		Version:   version,
		engine:    e,
		jobs:      make(chan func()),
		stepBegan: time.Now(),
		progress:  progress{state: Pending},
		payload:   launch.Payload,
		changed:   make(chan struct{}),
	}
	vm.Payload, vm.Lifetime = "", cmp.Or(launch.Lifetime, MaxLifetime)
	vm.print = limitVolume(func(line runtime.Line) { e.options.Print(vm, line) })
	vm.working, vm.stopWorking = context.WithCancel(context.Background())
	vm.leaving, vm.abandonHook = context.WithCancel(context.Background())
	vm.done, vm.markDone = context.WithCancel(context.Background())
	return vm
}

// Status returns the present status.
func (vm *MicroVM) Status() Status {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.statusLocked()
}

func (vm *MicroVM) statusLocked() Status {
	switch state := vm.stateLocked(); state {
	case Terminated:
		return Status{state, vm.ending.reason, vm.terminatedAt}
	case Terminating:
		return Status{State: state}
	default:
		return Status{State: state, Reason: cmp.Or(vm.unreachable, vm.progress.trouble)}
	}
}

func (vm *MicroVM) stateLocked() State {
	switch {
	case !vm.terminatedAt.IsZero():
		return Terminated
	case vm.ending != nil:
		return Terminating
	default:
		return vm.progress.state
	}
}

func (vm *MicroVM) currentProgress() progress {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.progress
}

// MemoryBytes returns the memory that it holds now. It reports false if its runtime cannot say, or it has no guest.
func (vm *MicroVM) MemoryBytes() (int64, bool) {
	vm.mu.Lock()
	g, ok := vm.guest.(runtime.Measurable)
	vm.mu.Unlock()
	if !ok {
		return 0, false
	}
	return g.MemoryBytes(), true
}

// Done is closed when the MicroVM is Terminated.
func (vm *MicroVM) Done() <-chan struct{} { return vm.done.Done() }

// AfterDone calls f, on a goroutine of its own, once the MicroVM is Terminated.
func (vm *MicroVM) AfterDone(f func()) { context.AfterFunc(vm.done, f) }

// Suspend saves the MicroVM to disk. During a transition it takes effect
// afterwards, and on a suspended MicroVM it does nothing. It is refused if it cannot be stored.
func (vm *MicroVM) Suspend() error {
	if vm.Status().State == Running {
		if err := vm.checkSnapshotRoom(); err != nil {
			return err
		}
	}
	return vm.commit(vm.engine.writer.untilStalled(), func(p *progress) error {
		switch vm.stateLocked() {
		case Terminating, Terminated:
			return ErrTerminated
		case Suspended:
			return errUnchanged
		case Running:
			p.begin(Suspending, ByRequest)
		default:
			p.queued = Suspending
		}
		return nil
	})
}

// Resume is the reverse of Suspend.
func (vm *MicroVM) Resume() error { return vm.wake(ByRequest) }

// wake asks for a resume, and sets memory aside for it.
func (vm *MicroVM) wake(cause Cause) error {
	snapshotBytes := vm.snapshot().Bytes()
	reserved := new(atomic.Bool)
	err := vm.commit(vm.engine.writer.untilStalled(), func(p *progress) error {
		switch state := vm.stateLocked(); {
		case state == Terminating, state == Terminated:
			return ErrTerminated
		case state == Running, state != Suspended && cause == ByTraffic:
			return errUnchanged
		case state != Suspended:
			p.queued = Pending
			return nil
		case vm.Version.unavailable != nil:
			return vm.Version.unavailable
		}
		p.begin(Pending, cause)
		if vm.guest != nil || vm.dozer != nil { // it is in memory already
			return nil
		}
		reserved.Store(true)
		return vm.reserveMemoryLocked(snapshotBytes)
	})
	if err != nil && reserved.Load() {
		vm.releaseMemory()
	}
	return err
}

// update changes what the lock guards, and wakes those who wait for a change.
func (vm *MicroVM) update(change func()) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	change()
	vm.notifyLocked()
}

func (vm *MicroVM) notifyLocked() {
	close(vm.changed)
	vm.changed = make(chan struct{})
}
