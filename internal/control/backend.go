package control

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/paging"
)

// Backend is where the MicroVMs are: [Local] for one engine, or a fleet's gateway. It decides nothing about callers.
// It is safe for concurrent use, and no call waits long for a database that does not answer.
type Backend interface {
	// HasSnapshots is [engine.Engine.HasSnapshots].
	HasSnapshots() bool
	// Get returns nil for an unknown id. Peek may be quicker, but what can change of the MicroVM may then be out of date.
	Get(id string) (*engine.Handle, error)
	Peek(id string) (*engine.Handle, error)
	// Named is [engine.Engine.Named].
	Named(ownerID, name string) (*engine.Handle, error)
	// MadeBy returns, in no order, what the launch or the fork with that client token has made since a time.
	MadeBy(clientToken string, since time.Time) ([]*engine.Handle, error)
	// Select returns newest first, unless the page is of the oldest.
	Select(Selection) ([]*engine.Handle, error)
	// Usage counts an owner's MicroVMs. With withDisk it also measures them, together with the owner's saves.
	Usage(ownerID string, saves []engine.Image, withDisk bool) (Usage, error)

	// Launch and Fork are the engine's. The version is from the catalog.
	Launch(version *engine.Version, launch engine.Launch) (*engine.Handle, error)
	Fork(ctx context.Context, parent *engine.Handle, fork engine.Fork) ([]*engine.Handle, error)
	// GuardResumes is [engine.Engine.GuardResumes].
	GuardResumes(guard func(vm *engine.Handle, resume func() error) error)

	// TakeTurn waits until no other call has the key, in any process that serves these MicroVMs.
	TakeTurn(key string) (end func(), err error)
	// Remember keeps a small value for [MemoLifetime], for all of those processes. Recall returns nil if there is none.
	Remember(key string, value []byte) error
	Recall(key string) ([]byte, error)
}

// TenantTurn begins the key of a turn in which the catalog must have every save that was made before it.
const TenantTurn = "tenant "

// MemoLifetime is how long a client token is remembered.
const MemoLifetime = time.Hour

// Selection chooses MicroVMs.
type Selection struct {
	engine.Selector
	// Keep has the last word on each.
	Keep func(*engine.Handle) bool

	// The rest only saves work, so a backend may ignore it. Keep refuses those of other images, and with Live those that have terminated.
	ImageARN string
	Live     bool
	// Page, unless its size is zero, says that only that page is needed, and the one MicroVM after it.
	Page paging.Request
}
