package doctor

import (
	"context"
	"os"
	"strings"

	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime/host/hostcheck"
	"github.com/sandpit/sandpit/internal/runtime/vm"
	"github.com/sandpit/sandpit/internal/state"
)

// withVMTools runs try. If the vm runtime is not set up, it skips the check and says what is missing.
func withVMTools(ctx context.Context, try func(*vm.Tools) Finding) Finding {
	if enterNamespaces() != nil {
		return needsNamespaces
	}
	if hostcheck.Read().CheckVM() != nil {
		return needsOtherHost
	}
	guestInit, err := helpers.Find(helpers.Guest)
	if err != nil {
		return problem(err.Error(), "Install sandpit again")
	}
	tools, err := vm.FindTools(ctx, guestInit)
	if err != nil {
		return Finding{Status: Skipped, Detail: strings.ReplaceAll(err.Error(), "\n", ". ")}
	}
	defer tools.Close()
	return try(tools)
}

func tryVM(ctx context.Context) Finding {
	return withVMTools(ctx, func(*vm.Tools) Finding { return tryRuntime(ctx, "vm") })
}

// tryKVM also updates the runtime's cached result of this check.
func tryKVM(ctx context.Context) Finding {
	finding := withVMTools(ctx, func(tools *vm.Tools) Finding {
		home, err := state.Open()
		var scratch string
		if err == nil {
			scratch, err = os.MkdirTemp(string(home), "doctor-")
			defer os.RemoveAll(scratch)
		}
		if err == nil {
			err = tools.TryKVM(ctx, scratch, home.KVMTrial(), true)
		}
		if err != nil {
			return Finding{Status: Problem, Detail: "the vm runtime emulates, which is slow and is no hardware boundary: " + err.Error(),
				Fix: "Turn on hardware virtualisation, give /dev/kvm the group kvm and the mode 660, and join that group"}
		}
		return passed("QEMU %s booted Linux %s with it", tools.Monitor.Version, tools.Kernel.Release)
	})
	if finding.Status == Skipped {
		finding.Detail = "only the vm runtime uses it"
	}
	return finding
}
