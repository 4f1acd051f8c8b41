package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime/gvisor"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/hostcheck"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// The default reserve is a twentieth of the machine's memory, within these bounds.
const leastReserveBytes, mostReserveBytes = 256 << 20, 4 << 30

func (n *Node) openGVisor(ctx context.Context, dir, guestInit string) (*backend, error) {
	if err := hostcheck.Read().CheckGVisor(); err != nil {
		return nil, err
	}
	b, host, err := n.openHost()
	if err != nil {
		return nil, err
	}
	var memo fsutil.Memo
	if n.options.ShortLived {
		memo = fsutil.Memo(n.Home.Checked())
	}
	var features []string
	if n.options.Worker != nil {
		features = n.options.Worker.CPUFeatures
	}
	rt, err := gvisor.New(ctx, gvisor.Options{
		Dir: dir, Runsc: host.runsc, Init: guestInit, Network: n.options.Network, Cgroups: host.cgroups, Persistent: n.options.Hosted, Headroom: host.headroom,
		NoSharing: n.options.NoSharing, Memo: memo, CPUFeatures: features,
	})
	if err != nil {
		return nil, err
	}
	b.runtime, b.keepPrograms, b.close = rt, rt.KeepPrograms, rt.Close
	b.build = rememberDisks(b.build, rt.Checksums())
	return b, nil
}

// host is what a runtime needs whose guests are processes of this machine.
type host struct {
	runsc    string
	cgroups  *cgroup.Tree
	headroom func() int64
}

// openHost returns a backend that lacks only such a runtime.
func (n *Node) openHost() (_ *backend, h host, err error) {
	if h.runsc, err = helpers.Find(helpers.Runsc); err != nil {
		return nil, h, err
	}
	if h.cgroups, err = n.openCgroups(); err != nil {
		return nil, h, err
	}
	freeMemory, reserve := n.memoryGauge()
	h.headroom = func() int64 { return freeMemory() + reserve - min(reserve/2, leastReserveBytes) }
	builder := boundedBuilder{build.Builder{Dir: n.Home.Builder(), Runsc: h.runsc, LocalImages: !n.options.Hosted}, h.cgroups, n.Session.Dir, &buildMemory{free: freeMemory}}
	return &backend{build: builder.build, addParent: build.AddParent, checkSnapshot: manifest.CheckSizes, freeMemory: freeMemory}, h, nil
}

// openCgroups lets a developer go on without limits, and an operator only by choice.
func (n *Node) openCgroups() (*cgroup.Tree, error) {
	tree, err := cgroup.Open()
	if err != nil && n.options.Hosted && !n.options.AcceptNoLimits {
		return nil, fmt.Errorf("%w\nOr accept that one guest can starve the rest, with --accept-no-limits", err)
	}
	if err != nil {
		n.options.Reporter.Warning(err.Error())
	}
	return tree, nil
}

// memoryGauge returns what measures the memory that is free beyond the reserve.
func (n *Node) memoryGauge() (free func() int64, reserve int64) {
	memory := cgroup.FindMemory()
	reserve = int64(n.options.ReserveMiB) << 20
	if total, _ := memory.Measure(); reserve == 0 {
		reserve = min(max(total/20, leastReserveBytes), mostReserveBytes)
	}
	return func() int64 {
		_, available := memory.Measure()
		return available - reserve
	}, reserve
}

func snapshotRoom(dir string) func() int64 { return pressure.SnapshotRoom(dir) }

func clearHost(sessionDir string) (ended int, err error) {
	sentries, gvisorErr := gvisor.Clear(filepath.Join(sessionDir, string(GVisor)))
	machines, vmErr := vm.Clear(filepath.Join(sessionDir, string(VM)))
	return sentries + machines, errors.Join(gvisorErr, vmErr, clearBuilds(sessionDir))
}

// openVM builds as gVisor does, which gives the same disk.
func (n *Node) openVM(ctx context.Context, dir, guestInit string) (_ *backend, err error) {
	if err := hostcheck.Read().CheckVM(); err != nil {
		return nil, err
	}
	tools, err := vm.FindTools(ctx, guestInit)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			tools.Close()
		}
	}()
	noKVM := tools.TryKVM(ctx, filepath.Join(n.Session.Dir, string(VM)), n.Home.KVMTrial(), false)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case noKVM != nil && n.options.Hosted && !n.options.AcceptEmulation:
		return nil, fmt.Errorf("KVM cannot be used: %w\nWithout it guests are emulated, which is slow and is no hardware boundary.\n"+
			"Fix KVM and run `sandpit doctor`, or use --runtime gvisor, or accept that with --accept-emulation", noKVM)
	case noKVM != nil:
		n.options.Reporter.Warning(fmt.Sprintf("guests are emulated, which is slow and is no hardware boundary, because KVM cannot be used: %v", noKVM))
	}
	b, host, err := n.openHost()
	if err != nil {
		return nil, err
	}
	rt, err := vm.New(ctx, vm.Options{
		Dir: dir, Tools: tools, KVM: noKVM == nil, Network: n.options.Network, Cgroups: host.cgroups, Headroom: host.headroom, NoSharing: n.options.NoSharing,
	})
	if err != nil {
		return nil, err
	}
	b.runtime, b.close = rt, func() error {
		rt.Close()
		return tools.Close()
	}
	b.build = rememberDisks(b.build, rt.Checksums())
	return b, nil
}
