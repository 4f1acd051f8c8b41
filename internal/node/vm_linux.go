package node

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/host/hostcheck"
	"github.com/sandpit/sandpit/internal/runtime/vm"
)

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
	rt, err := vm.New(ctx, vm.Options{Dir: dir, Tools: tools, KVM: noKVM == nil, Network: n.options.Network, Cgroups: host.cgroups, Headroom: host.headroom})
	if err != nil {
		return nil, err
	}
	b.runtime, b.close = rt, func() error {
		rt.Close()
		return tools.Close()
	}
	return b, nil
}
