//go:build linux && patchedgvisor

// Package sentry is the gVisor process of a guest. It is started as `runsc boot`
// would start it, but in one run of the program instead of three.
//
// It compiles only against the patched gVisor: see gvisor/README.md.
package sentry

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/metric"
	"gvisor.dev/gvisor/pkg/refs"
	"gvisor.dev/gvisor/pkg/sentry/hostmm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
	"gvisor.dev/gvisor/runsc/specutils"
	"gvisor.dev/gvisor/runsc/starttime"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
)

const (
	// trimDelay is when, after its start, the sentry gives back the memory that starting took. Any sooner would slow a burst of launches by a fifth.
	trimDelay = 5 * time.Second
	// firstGCPercent puts off the first collection until the heap has 16 times Go's usual 4 MB.
	firstGCPercent = 1600
)

// Main takes the arguments after [abi.Command]. It returns when the guest's init has ended.
func Main(args []string) error {
	var settings abi.Settings
	if os.Getpid() != 1 || len(args) != 2 || json.Unmarshal([]byte(args[1]), &settings) != nil {
		return errors.New("this program runs a guest, and only sandpit should start it")
	}
	_ = os.WriteFile("/proc/self/comm", []byte("sandpit-runsc"), 0) // otherwise `top` shows the descriptor that it was started from
	// Nearly all that a restore allocates is kept, so collecting would only slow it and the first request.
	runtime.AddCleanup(new([64]byte), func(usual int) { debug.SetGCPercent(usual) }, debug.SetGCPercent(firstGCPercent))
	killer, err := newOOMKiller(settings)
	if err != nil {
		return err
	}
	loader, err := load(settings)
	if err != nil {
		return err
	}
	compiled, err := prepareFilter(loader, settings.Filter)
	if err != nil {
		return fmt.Errorf("compiling the system call filter: %w", err)
	}
	forwarder, err := newPortForwarder()
	if err != nil {
		return err
	}
	if err := reportReady(compiled); err != nil {
		return fmt.Errorf("reporting ready: %w", err)
	}
	pages, err := newPageStore(settings)
	if err != nil {
		return err
	}
	pgalloc.PageStore, pgalloc.OnUnshare = pages, pages.hot.noteCopy

	loader.WaitForStartSignal()
	if err := loader.Run(); err != nil {
		return err
	}
	trimMemory := sync.OnceFunc(debug.FreeOSMemory)
	time.AfterFunc(trimDelay, trimMemory)
	go forwarder.serve(loader.Kernel(), killer, pages, trimMemory)
	go killer.watch(loader.Kernel())
	loader.WaitExit()
	forwarder.drain()
	return nil
}

// reportReady also sends the filter, unless it is nil.
func reportReady(compiled *abi.Filter) error {
	ready := os.NewFile(abi.ReadyFD, "ready")
	defer ready.Close()
	if _, err := ready.Write([]byte{0}); err != nil || compiled == nil {
		return err
	}
	return json.NewEncoder(ready).Encode(compiled)
}

// load makes a gVisor kernel that waits on its control socket.
func load(settings abi.Settings) (*boot.Loader, error) {
	args, err := prepare(settings)
	if err != nil {
		return nil, err
	}
	if err := confine(); err != nil {
		return nil, fmt.Errorf("confining gVisor: %w", err)
	}
	if err := unix.Listen(abi.ControlFD, unix.SOMAXCONN); err != nil {
		return nil, fmt.Errorf("listening for sandpit: %w", err)
	}
	loader, err := boot.New(args)
	if err != nil {
		return nil, err
	}
	if err := metric.Initialize(); err != nil {
		return nil, err
	}
	loader.StartControlServer()
	return loader, nil
}

// prepare reads all that gVisor needs from the host's files.
func prepare(settings abi.Settings) (args boot.Args, err error) {
	log.SetLevel(log.Warning)
	log.SetTarget(&log.Writer{Next: io.Discard}) // a guest can cause warnings without end
	if err := hostarch.CheckHostPageSize(); err != nil {
		return args, err
	}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	config.RegisterFlags(flags)
	err = flags.Parse([]string{
		"--network=sandbox", "--net-disconnect-ok",
		"--net-raw",        // CAP_NET_RAW is among AWS's usual capabilities
		"--directfs=false", // the tighter system call filter: the guest has no host files
		"--allow-suid",     // without `setuid: true`, the init sets no_new_privs
		// As on Linux, `kill -9 1` does nothing.
		"--signal-unkillable-policy=linux",
	})
	if err != nil {
		return args, err
	}
	args = boot.Args{
		ID: abi.ContainerID, NumCPU: settings.CPUs, TotalMem: uint64(settings.MemoryBytes),
		ControllerFD:      abi.ControlFD,
		StdioFDs:          []int{abi.GuestStdinFD, abi.GuestStdoutFD, abi.GuestStderrFD},
		GoferFilestoreFDs: []int{abi.ScratchFD},
		GoferMountConfs:   make([]specutils.GoferMountConf, settings.Disks),
		DevGoferFD:        -1, ExecFD: -1, PodInitConfigFD: -1, RootfsUpperTarFD: -1,
		PinRingFD: -1, CPUDMALatencyFD: -1, ProcSelfFD: -1,
		StartupTimer: starttime.Timer("sandbox"),
	}
	if args.Conf, err = config.NewFromFlags(flags); err != nil {
		return args, err
	}
	args.Conf.DisableSeccomp = true // prepareFilter installs it instead
	refs.SetLeakMode(args.Conf.ReferenceLeak)
	debug.SetTraceback(args.Conf.Traceback)
	state.SkipSchemaCheck() // a snapshot names its programs
	cpuid.Initialize()
	// Each reads a file the first time, which the filter would kill us for.
	_, _ = time.Local.String(), starttime.Get()
	// Without these, gVisor uses no huge pages.
	args.HostTHP.ShmemEnabled, _ = hostmm.ReadTransparentHugepageEnum("shmem_enabled")
	args.HostTHP.Defrag, _ = hostmm.ReadTransparentHugepageEnum("defrag")

	for i := range settings.Disks {
		layers := "erofs:none"
		if i == 0 {
			layers = fmt.Sprint("erofs:anon:size=", settings.DiskBytes)
		}
		args.GoferFDs = append(args.GoferFDs, abi.FirstDiskFD+i)
		err = errors.Join(err, args.GoferMountConfs[i].Set(layers))
	}
	if err != nil {
		return args, err
	}
	spec := os.NewFile(abi.SpecFD, "spec")
	defer spec.Close()
	args.Spec, err = specutils.ReadSpecFromFile("/", spec, specutils.SpecOpts{Conf: args.Conf})
	return args, err
}
