package engine

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// Handle is a MicroVM as the protocols see it, whether it is in this process or on a worker of a fleet.
// There may be several for one MicroVM, so compare their ids.
type Handle struct {
	*Launch
	ID, Endpoint string
	StartedAt    time.Time
	Version      *Image
	Driver
}

// Driver reads and changes a MicroVM. [*MicroVM] is one, and its methods say what each must do.
// Those that return no error give what was last known.
type Driver interface {
	Status() Status
	Deadline() time.Time
	ExpiresAt() time.Time
	AppExit() *AppExit
	CurrentLaunch() Launch
	Previews() []Preview
	MemoryBytes() (int64, bool)
	Samples(ctx context.Context, maxAge time.Duration) ([]Sample, error)
	Await(ctx context.Context, wanted func(State) bool) (Status, error)
	AfterDone(f func()) (stop func() bool)

	Suspend() error
	Resume() error
	Terminate() error
	StoreEnd() error
	SetDeadline(deadline time.Time) error
	ChangePreviews(edit func([]Preview) ([]Preview, error)) error
	ChangePrivate(ctx context.Context, private Private, sealed Sealed) error
	Save(ctx context.Context, files snapshot.Image) (Image, error)

	Admit(ctx context.Context) error
	Touch()
	Commands() command.Client
	runtime.Files
}

func (vm *MicroVM) Handle() *Handle {
	return &Handle{&vm.Launch, vm.ID, vm.Endpoint, vm.StartedAt, &vm.Version.Image, vm}
}

// Handles returns one for each MicroVM, in order.
func Handles(vms []*MicroVM) []*Handle {
	handles := make([]*Handle, len(vms))
	for i, vm := range vms {
		handles[i] = vm.Handle()
	}
	return handles
}

// Private is as it is now, unlike that of its Launch.
func (h *Handle) Private() Private { return h.CurrentLaunch().Private }
