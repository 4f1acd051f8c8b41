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

var (
	// ErrTerminated refuses a change to a MicroVM that has ended or is ending.
	ErrTerminated = errors.New("the MicroVM has been terminated")
	// ErrNotRunning refuses traffic to a MicroVM that is not running and will not be resumed.
	ErrNotRunning = errors.New("the MicroVM is not running")
)

// Launch is what a caller chooses for one MicroVM.
type Launch struct {
	// Payload goes to the run hook. It is empty in a MicroVM's own Launch.
	Payload string `json:"-"`
	// Idle is nil for a MicroVM that is never suspended for idleness.
	Idle *IdlePolicy `json:"idle"`
	// Lifetime sets its first deadline, and counts suspended time too. Zero means MaxLifetime.
	Lifetime time.Duration `json:"lifetime"`
	// SuspendAtDeadline suspends it then, instead of terminating it. It needs MaxSuspended.
	SuspendAtDeadline bool `json:"suspendAtDeadline,omitempty"`
	// MaxSuspended, unless it is zero, takes the deadline's place while it is suspended, whatever suspended it.
	// A resume then moves the deadline to at least Renewal from now. A zero Renewal means Lifetime.
	MaxSuspended time.Duration `json:"maxSuspended,omitempty"`
	Renewal      time.Duration `json:"renewal,omitempty"`
	// AutoResume is the idle policy's, for a MicroVM that has none.
	AutoResume bool `json:"autoResume,omitempty"`
	// KeepAfterExit is how long its files stay readable after its app has exited.
	KeepAfterExit time.Duration `json:"keepAfterExit,omitempty"`

	// Name, unless it is empty, is unique among the Owner's MicroVMs that are not ending.
	Name   string            `json:"name,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Owner  Owner             `json:"owner,omitzero"`
	// Parent is the id of the MicroVM that it was forked from.
	Parent string `json:"parent,omitempty"`
	// Sealed is Private as it is stored. Both can change, so they are empty in a MicroVM's own Launch: see [MicroVM.CurrentLaunch].
	Private Private `json:"-"`
	Sealed  Sealed  `json:"sealed,omitzero"`

	// The engine only carries these.
	Region            string   `json:"region"`
	ExecutionRoleARN  string   `json:"executionRoleArn"`
	IngressConnectors []string `json:"ingressConnectors"`
	EgressConnectors  []string `json:"egressConnectors"`
	KMSKey            string   `json:"kmsKey"`
	LogsDisabled      bool     `json:"logsDisabled"`
	// Annotations are the caller's notes that do not have the form of labels.
	Annotations map[string]string `json:"annotations,omitempty"`
	Ports       Ports             `json:"ports,omitzero"`
	// ClientToken and RequestDigest let a repeated call be told from a new one, after a restart too.
	ClientToken   string `json:"clientToken,omitempty"`
	RequestDigest string `json:"requestDigest,omitempty"`
}

// Ports says how a MicroVM's ports are served under host names of their own. Its JSON is a stored format.
type Ports struct {
	// Public ports need no token, as long as the operator allows that.
	Public bool `json:"public,omitempty"`
	// Host, unless it is empty, replaces the Host header. ${PORT} in it stands for the port.
	Host string `json:"host,omitempty"`
}

// IdlePolicy says what becomes of a MicroVM whose endpoint is quiet.
type IdlePolicy struct {
	// MaxIdle is when it is suspended.
	MaxIdle time.Duration `json:"maxIdle"`
	// MaxSuspended is when it is terminated after that. Zero skips the suspension.
	MaxSuspended time.Duration `json:"maxSuspended"`
	// AutoResume lets a request resume it, however it was suspended.
	AutoResume bool `json:"autoResume"`
}

// MicroVM is one restored copy of a version. Its exported fields never change,
// and its methods are safe for concurrent use.
type MicroVM struct {
	Launch
	ID        string
	Endpoint  string
	StartedAt time.Time
	Version   *Version

	engine *Engine
	// runCtx ends when it becomes Terminating, which cuts any step short. teardownCtx lasts longer: it
	// ends once the terminate hook has been sent or given up. doneCtx ends when it is Terminated.
	runCtx, teardownCtx, doneCtx        context.Context
	cancelRun, cancelTeardown, markDone context.CancelFunc
	print                               func(runtime.Line)
	// jobs are done by its goroutine while it is Running or Suspended.
	jobs chan func()
	// rescheduled tells its goroutine that the deadline has moved.
	rescheduled chan struct{}
	// settled is closed once it has ended, and nothing more will be stored of it.
	settled chan struct{}
	meter   meter

	lastActive atomic.Int64 // time since StartedAt
	keptAwake  atomic.Int64 // calls of KeepAwake that have not been released

	// Only its goroutine uses these.

	// metadata is kept through suspends, so that the tokens that it gave out stay valid.
	metadata http.Handler
	// spare is the guest that its launch was given, until that is activated.
	spare runtime.Guest
	// halted is set while the guest waits for Continue.
	halted bool
	// stepBegan is when the present step began.
	stepBegan time.Time
	// deadlineRetry is when a suspend at the deadline may be tried again.
	deadlineRetry time.Time

	mu sync.Mutex
	shared
}

// shared is the part of a MicroVM that its mutex guards.
type shared struct {
	state State // see transitionLocked
	progress
	changed chan struct{} // closed and replaced by notifyLocked
	// payload is dropped at the end, since it may hold secrets.
	payload string
	// ending is nil until it is Terminating, and terminatedAt zero until it is Terminated.
	ending       *ending
	terminatedAt time.Time
	// unsaved says that the stored record is out of date, and endSaved that the record shows the MicroVM as ending.
	unsaved, endSaved bool
	// guest and standby are nil while there is none. Only its goroutine sets them.
	guest   *guestHandle
	standby *standbyGuest
	// unreachable tells callers why its guest cannot be used for now.
	unreachable string
	// requests counts the endpoint's requests that are in flight.
	requests int
	// copying holds new requests while a running guest is copied. With cutOff, those in flight get no new connection.
	copying, cutOff bool
	// reservation gives back the memory that was set aside for the guest. It is nil if none was.
	reservation func()
}

// progress is what a MicroVM's record holds besides its state. Only the functions in journal.go change it.
type progress struct {
	source source
	// cause is that of the latest suspend or resume.
	cause Cause
	// queued is Suspending or Pending, if that was asked for during a start or a suspend.
	queued State
	// deadline is when it is terminated, or suspended if its launch says so.
	deadline time.Time
	// expiresAt is when a MicroVM that stays suspended is terminated. Zero means never.
	expiresAt time.Time
	previews  []Preview
	// private is dropped at the end.
	private Private
	sealed  Sealed
	// appExit is nil unless it has outlived its app.
	appExit *AppExit
	// moving is set from [MicroVM.Move] until it runs again, and leaving once [MicroVM.Leave] has succeeded.
	moving, leaving bool
	// resumeFailure tells callers why the latest resume failed. It is not stored.
	resumeFailure string
}

func newMicroVM(e *Engine, id string, version *Version, launch Launch, state State, p progress) *MicroVM {
	p.private, p.sealed = launch.Private, launch.Sealed
	vm := &MicroVM{
		Launch:      launch,
		ID:          id,
		StartedAt:   time.Now(),
		Version:     version,
		engine:      e,
		jobs:        make(chan func()),
		rescheduled: make(chan struct{}, 1),
		settled:     make(chan struct{}),
		stepBegan:   time.Now(),
		shared:      shared{state: state, progress: p, payload: launch.Payload, changed: make(chan struct{})},
	}
	vm.Payload, vm.Launch.Private, vm.Sealed, vm.Lifetime = "", Private{}, Sealed{}, cmp.Or(launch.Lifetime, MaxLifetime)
	vm.deadline = cmp.Or(p.deadline, vm.StartedAt.Add(vm.Lifetime))
	if vm.outlastsDeadline() && p.expiresAt.IsZero() { // a fork or a backup can begin suspended
		vm.expiresAt = vm.StartedAt.Add(launch.MaxSuspended)
	}
	vm.print = limitOutput(func(line runtime.Line) { e.options.Print(vm, line) })
	vm.runCtx, vm.cancelRun = context.WithCancel(context.Background())
	vm.teardownCtx, vm.cancelTeardown = context.WithCancel(context.Background())
	vm.doneCtx, vm.markDone = context.WithCancel(context.Background())
	return vm
}

// Done is closed when the MicroVM is Terminated.
func (vm *MicroVM) Done() <-chan struct{} { return vm.doneCtx.Done() }

// AfterDone calls f, on a goroutine of its own, once the MicroVM is Terminated.
func (vm *MicroVM) AfterDone(f func()) (stop func() bool) { return context.AfterFunc(vm.doneCtx, f) }

// current returns a consistent copy of what the mutex guards.
func (vm *MicroVM) current() shared {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.shared
}

// update changes what the lock guards, and calls notifyLocked. So it interrupts file transfers, and makes commands connect again.
func (vm *MicroVM) update(change func()) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	change()
	vm.notifyLocked()
}

// notifyLocked wakes those who wait for a change. Connections for commands and files wait on it too, and close.
func (vm *MicroVM) notifyLocked() {
	close(vm.changed)
	vm.changed = make(chan struct{})
	vm.engine.options.Changed(vm)
}

func (vm *MicroVM) emit(event Event) {
	if cur := vm.current(); cur.leaving || cur.ending != nil && cur.ending.evenIfLeft { // only its copy here has ended
		return
	}
	event.Failed = event.Kind == EventTerminated && vm.Status().Failed()
	vm.engine.options.Observe(vm, event)
}
