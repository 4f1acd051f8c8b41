package engine

import (
	"context"
	"errors"
	"net/http"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/turns"
)

const (
	// MaxLifetime is how long a MicroVM lasts unless told otherwise.
	MaxLifetime = 8 * time.Hour
	// KeptTerminated is how many ended MicroVMs stay readable.
	KeptTerminated = 10000
	// MaxMicroVMs is how many there may be that have not ended. Suspended forks take no memory, so nothing else bounds them.
	MaxMicroVMs = 10000

	// snapshotTimeout is far more than the largest guest needs to be saved, restored or adopted.
	snapshotTimeout = 5 * time.Minute
	// controlTimeout bounds the calls that only halt a guest or let it run.
	controlTimeout = 30 * time.Second
	// restoreTurn is how long one restore may keep others waiting.
	restoreTurn = 5 * time.Second
)

var (
	// ErrClosed refuses a launch while the engine shuts down.
	ErrClosed = fault.Unavailable.Errorf("sandpit is shutting down")
	// ErrCapacity is matched by a refusal when memory or disk is short. Its message is fit for any caller.
	ErrCapacity = errors.New("this machine is full")
	// ErrRetired refuses a launch from a version that has been retired.
	ErrRetired = errors.New("the image version has been replaced")
)

// Options configure an Engine. The functions are called concurrently.
type Options struct {
	Runtime runtime.Runtime
	// Snapshots holds those of suspended MicroVMs.
	Snapshots *snapshot.Store
	// Journal is nil if MicroVMs need not outlive the engine.
	Journal Journal
	// FreeMemory returns the bytes that new guests may take. With nil, every launch is admitted.
	FreeMemory func() int64
	// FreeDisk returns the bytes that new snapshots may take. With nil, there is no limit.
	FreeDisk func() int64
	// Spares is how many restored guests each version keeps ready, memory permitting, until a burst of launches calls for more.
	Spares int
	// OpenEndpoint returns the address of a new MicroVM.
	OpenEndpoint func(*MicroVM) (string, error)
	// Observe is called for each event, in order for any one MicroVM.
	Observe func(*MicroVM, Event)
	// ObserveHook is called for each hook once it has been answered, in order with the events. It may be nil.
	ObserveHook func(*MicroVM, HookCall)
	// Changed is called whenever a MicroVM's record or status may have changed. It must neither block nor call the MicroVM's methods. It may be nil.
	Changed func(*MicroVM)
	// Print takes each line of a MicroVM's output.
	Print func(*MicroVM, runtime.Line)
	// Metadata returns a MicroVM's credentials service. Builds and spares have none.
	Metadata func(*MicroVM) http.Handler
	// Egress says what a guest may reach. During a build there is no MicroVM.
	Egress func(Image, *MicroVM) rules.Grant
}

// Engine is safe for concurrent use.
type Engine struct {
	options Options
	// restorer and adopter are the runtime, or nil if it lacks that ability. For a guest's abilities, see guestHandle.
	restorer runtime.Restorer
	adopter  runtime.Adopter
	// restoring is a semaphore. Without it a burst of launches would starve
	// the first ones of CPU until their hooks timed out.
	restoring    chan struct{}
	tasks        tasks // MicroVMs and pools
	writer       *writer
	memory, disk admission
	sampling     *rate.Limiter
	// ids keeps a MicroVM from being received while another of its id is received or dropped.
	ids turns.Turns
	// restoresAwaited counts the restores that a caller is waiting for.
	restoresAwaited atomic.Int64
	// frozenBytes is the memory of spares and standby guests.
	frozenBytes atomic.Int64
	// resumeGuard is nil until GuardResumes is called.
	resumeGuard atomic.Pointer[ResumeGuard]
	// detaching ends when Detach is called, and closed when Detach or Close is.
	detaching, closed       context.Context
	beginDetach, markClosed context.CancelFunc

	mu         sync.Mutex
	admitted   int                   // MicroVMs that have not ended, or are being made
	versions   map[*Version]struct{} // those not retired
	byID       map[string]*MicroVM
	directory  directory
	microVMs   []*MicroVM // oldest first
	terminated []*MicroVM // in the order in which they ended
}

// New returns an engine with no versions.
func New(options Options) *Engine {
	e := &Engine{
		options:   options,
		restoring: make(chan struct{}, goruntime.GOMAXPROCS(0)),
		tasks:     tasks{ended: make(chan struct{}, 1)},
		writer:    newWriter(),
		memory:    admission{free: options.FreeMemory, refusal: memoryRefusal},
		disk:      admission{free: options.FreeDisk, refusal: diskRefusal},
		sampling:  rate.NewLimiter(samplesPerSecond, 1),
		versions:  map[*Version]struct{}{},
		byID:      map[string]*MicroVM{},
		directory: newDirectory(),
	}
	if options.Changed == nil {
		e.options.Changed = func(*MicroVM) {}
	}
	e.restorer, _ = options.Runtime.(runtime.Restorer)
	e.memory.sharer, _ = options.Runtime.(runtime.Sharer)
	e.adopter, _ = options.Runtime.(runtime.Adopter)
	e.detaching, e.beginDetach = context.WithCancel(context.Background())
	e.closed, e.markClosed = context.WithCancel(context.Background())
	return e
}

func (e *Engine) register(vm *MicroVM) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.byID[vm.ID] = vm
	e.directory.add(vm)
	e.microVMs = append(e.microVMs, vm)
}

// keepTerminated keeps an ended MicroVM readable. Beyond the limit, it forgets the one that ended first.
func (e *Engine) keepTerminated(vm *MicroVM) {
	defer close(vm.settled)
	e.mu.Lock()
	e.terminated = append(e.terminated, vm)
	if len(e.terminated) <= KeptTerminated {
		e.mu.Unlock()
		return
	}
	oldest := e.terminated[0]
	e.terminated = slices.Delete(e.terminated, 0, 1)
	e.mu.Unlock()
	_ = e.drop(oldest) // the next engine tries again
}

// drop undoes register, and removes the record.
func (e *Engine) drop(vm *MicroVM) error {
	defer e.ids.Take(vm.ID)()
	if now := e.Get(vm.ID); now != nil && now != vm { // it has been dropped, and received again
		return nil
	}
	e.mu.Lock()
	e.microVMs = slices.DeleteFunc(e.microVMs, func(other *MicroVM) bool { return other == vm })
	delete(e.byID, vm.ID)
	e.directory.remove(vm)
	e.mu.Unlock()
	if e.options.Journal == nil {
		return nil
	}
	return e.writer.do(e.writer.untilStalled(), func() error { return e.options.Journal.Delete(vm.ID) })
}

// Get returns nil for an unknown id.
func (e *Engine) Get(id string) *MicroVM {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.byID[id]
}

// List returns every MicroVM, ended ones too, newest first.
func (e *Engine) List() []*MicroVM {
	e.mu.Lock()
	list := slices.Clone(e.microVMs)
	e.mu.Unlock()
	slices.Reverse(list)
	return list
}

// HasSnapshots is false if each launch starts the app again, and a suspend only pauses it.
func (e *Engine) HasSnapshots() bool { return e.restorer != nil }

// restore is for a caller that waits, so pools do not refill meanwhile. It needs HasSnapshots.
func (e *Engine) restore(ctx context.Context, spec runtime.Spec, from snapshot.Snapshot) (runtime.Savable, error) {
	e.restoresAwaited.Add(1)
	defer e.restoresAwaited.Add(-1)
	return e.restoreInTurn(ctx, spec, from)
}

func (e *Engine) restoreInTurn(ctx context.Context, spec runtime.Spec, from snapshot.Snapshot) (runtime.Savable, error) {
	select {
	case e.restoring <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	endTurn := sync.OnceFunc(func() { <-e.restoring })
	defer endTurn()
	defer time.AfterFunc(restoreTurn, endTurn).Stop()

	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	return e.restorer.Restore(ctx, spec, from.Dir)
}
