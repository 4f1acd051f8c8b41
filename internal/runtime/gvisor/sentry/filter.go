//go:build linux && patchedgvisor

package sentry

import (
	"fmt"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/filter/config"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
)

// prepareFilter has the loader install its system call filter when it is told to start. It returns the filter if cached would not do.
func prepareFilter(loader *boot.Loader, cached abi.Filter) (compiled *abi.Filter, err error) {
	options := config.Options{Platform: loader.Kernel().SeccompInfo(), ControllerFD: abi.ControlFD, VendorSyscalls: config.HostVendorSyscalls()}
	filter := cached
	if key := fmt.Sprint(options.ConfigKey(), options.Vars()); key != cached.Key {
		instructions, err := compileFilter(options)
		if err != nil {
			return nil, err
		}
		filter = abi.Filter{Key: key, Program: bpf.ToBytecode(instructions)}
		compiled = &filter
	}
	instructions, err := bpf.ParseBytecode(filter.Program)
	loader.PreSeccompCallback = func(int) {
		if err := seccomp.SetFilter(instructions); err != nil {
			panic(fmt.Sprint("installing the system call filter: ", err))
		}
	}
	return compiled, err
}

// compileFilter gives gVisor's tightest filter, less the one call that can change a file that is open only for reading. A
// normal user's sentry owns the files that it shares with others, and a new time would have them checksummed at each launch.
func compileFilter(options config.Options) ([]bpf.Instruction, error) {
	allowed, denied := config.Rules(options)
	setTimes := seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{unix.SYS_UTIMENSAT: seccomp.MatchAll{}})
	program := seccomp.Program{
		RuleSets: []seccomp.RuleSet{
			{Rules: denied},
			{Rules: setTimes, Action: seccomp.ReturnError.Code(uint16(unix.EPERM))},
			{Rules: allowed, Action: seccomp.Allow},
		},
		Options: config.SeccompOptions(options),
	}
	instructions, _, err := program.Build()
	return instructions, err
}
