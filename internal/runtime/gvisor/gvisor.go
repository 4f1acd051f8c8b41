//go:build linux

// Package gvisor runs each guest under its own gVisor.
//
// A guest is one gVisor process, the sentry, and one directory. Its root is an EROFS image under a private writable layer, so
// the sentry needs no access to the host's files. Nothing ties it to this process: see [Runtime.Adopt].
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// layoutVersion must grow with any change to a guest's setup that does not also change the two programs, such as a new mount.
const layoutVersion = 4

// restoreTimeout ends a restore that has hung. It is far more than a snapshot of that size needs.
func restoreTimeout(bytes int64) time.Duration {
	const least, most, bytesPerSecond = 30 * time.Second, 5 * time.Minute, 4 << 20
	return min(least+time.Duration(bytes/bytesPerSecond)*time.Second, most)
}

// configFile is in each guest's directory, beside package runsc's files. Running guests have it under this name.
const configFile = "makeup.json"

type Options struct {
	// Dir holds the guests' files. Only one Runtime may use it at a time.
	Dir string
	// Runsc and Init are the paths of sandpit-runsc and sandpit-guest.
	Runsc, Init string
	Network     egress.Policy
	// Cgroups is nil if guests cannot be limited.
	Cgroups *cgroup.Tree
	// Headroom, unless nil, returns how far the machine is from running out of memory. Below zero, a guest is killed.
	Headroom func() int64
	// Persistent keeps a copy of the programs in Dir, so that later releases can restore this one's snapshots.
	Persistent bool
	// NoSharing gives each guest a copy of its snapshot's pages.
	NoSharing bool
	// Memo, unless it is empty, spares a short-lived runtime from reading the programs and disks that an earlier one has.
	Memo fsutil.Memo
	// CPUFeatures, unless it is empty, has the only ones that new guests see, so that their snapshots restore on other processors.
	CPUFeatures []string
}

// Runtime implements [runtime.Adopter] and [runtime.Sharer]. It is safe for concurrent use.
type Runtime struct {
	dir          string
	network      egress.Policy
	cgroups      *cgroup.Tree
	durable      bool
	noSharing    bool
	cpuFeatures  []string
	programs     programs
	filter       runsc.FilterCache
	hot          hotTable
	outputs      *outputWatcher
	checksums    fsutil.Checksums
	oomKiller    pressure.OOMKiller
	diskKiller   pressure.DiskKiller
	stopWatching context.CancelFunc
	// sharing has the runtime.SharedPages of each *Guest that has any.
	sharing sync.Map
}

// New prepares a runtime. Guests left in options.Dir are not disturbed.
func New(ctx context.Context, options Options) (_ *Runtime, err error) {
	r := &Runtime{dir: options.Dir, network: options.Network, cgroups: options.Cgroups, durable: options.Persistent, noSharing: options.NoSharing}
	r.checksums.Memo, r.cpuFeatures = options.Memo, options.CPUFeatures
	if err := checkCPUFeatures(r.cpuFeatures); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(guestsDir(r.dir), 0o700); err != nil {
		return nil, err
	}
	if r.programs, err = installPrograms(ctx, options, &r.checksums); err != nil {
		return nil, err
	}
	if r.outputs, err = newOutputWatcher(); err != nil {
		r.programs.runsc.Close()
		return nil, err
	}
	ctx, r.stopWatching = context.WithCancel(context.WithoutCancel(ctx))
	go r.diskKiller.Run(ctx, guestsDir(r.dir))
	if options.Headroom != nil {
		go r.oomKiller.Run(ctx, options.Headroom)
	}
	return r, nil
}

func guestsDir(runtimeDir string) string { return filepath.Join(runtimeDir, "guests") }

// Close frees the runtime. Guests that have not been stopped run on.
func (r *Runtime) Close() error {
	r.stopWatching()
	return errors.Join(r.outputs.close(), r.programs.runsc.Close())
}

func (r *Runtime) Version() string {
	return fmt.Sprintf("gvisor-%d-%dcpu-%s", layoutVersion, goruntime.NumCPU(), r.programs.id)
}

// Checksums is its cache, to which whoever writes a disk may add.
func (r *Runtime) Checksums() *fsutil.Checksums { return &r.checksums }

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	disk, err := r.checksums.Of(spec.Disk)
	if err != nil {
		return nil, err
	}
	return r.launch(ctx, spec.Disk, r.configFor(disk, spec.Size), &layers.Chain{}, func(g *Guest) error {
		if err := g.sentry.Start(ctx, abi.ContainerID); err != nil {
			return err
		}
		if err := g.awaitInit(ctx); err != nil {
			return err
		}
		return g.Start(ctx, spec.App, egress.GuestFiles(initclient.Hostname))
	})
}

func (r *Runtime) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	m, err := manifest.Read[guestConfig](dir)
	if err == nil {
		err = m.Verify(&r.checksums, dir, spec.Disk, m.Config.Disk)
	}
	if err != nil {
		return nil, err
	}
	chain := &layers.Chain{}
	if m.Config.Layered {
		if chain, err = layers.Open(dir); err != nil {
			return nil, err
		}
		defer chain.Close()
	}
	timeout := restoreTimeout(m.Bytes())
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not finish within %s", timeout))
	defer cancel()
	g, err := r.launch(ctx, spec.Disk, m.Config, chain, func(g *Guest) error {
		if err := g.restore(ctx, dir, chain); err != nil {
			return err
		}
		return g.checkNetwork(ctx)
	})
	if err != nil {
		return nil, r.explainIfDiskFull(err, m)
	}
	return g, nil
}

// launch boots a sentry with its link attached, and calls run to start or restore the guest.
func (r *Runtime) launch(ctx context.Context, disk string, m guestConfig, chain *layers.Chain, run func(*Guest) error) (runtime.Savable, error) {
	dir, err := os.MkdirTemp(guestsDir(r.dir), "")
	if err != nil {
		return nil, err
	}
	g, err := r.boot(ctx, dir, disk, m, chain)
	if err != nil {
		return nil, errors.Join(err, guestdir.Remove(dir))
	}
	if err := run(g); err != nil {
		if errorLog := g.sentry.ErrorLog(); errorLog != "" {
			err = fmt.Errorf("%w: %s", err, errorLog)
		}
		g.release()
		return nil, err
	}
	return g, nil
}

func (r *Runtime) boot(ctx context.Context, dir, disk string, m guestConfig, chain *layers.Chain) (*Guest, error) {
	programs, release, err := r.openPrograms(ctx, m.Programs)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := manifest.WriteJSON(filepath.Join(dir, configFile), m); err != nil {
		return nil, err
	}
	group, err := r.cgroups.New(guestdir.CgroupRecord(dir), m.limits())
	if err != nil {
		return nil, err
	}
	output, err := os.OpenFile(filepath.Join(dir, outputFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	guestEnd, gatewayEnd, err := egress.NewLink()
	if err != nil {
		return nil, err
	}
	defer guestEnd.Close()
	defer gatewayEnd.Close()

	var filter *runsc.FilterCache
	if m.Programs == r.programs.id {
		filter = &r.filter
	}
	var family *hotFamily
	if !r.noSharing {
		family = r.hot.familyOf(chain.Index)
	}
	hot := family.toCopy(chain.Index)
	sentry, err := runsc.Boot(ctx, runsc.BootOptions{
		Program:     programs.runsc,
		Dir:         dir,
		Spec:        m.Spec,
		Disks:       []string{disk, programs.initDisk},
		Chain:       chain.Files,
		CopyPages:   r.noSharing,
		Hot:         hot,
		Filter:      filter,
		DiskBytes:   int64(m.DiskGiB) << 30,
		MemoryBytes: int64(m.MemoryMiB) << 20,
		CPUs:        m.CPUs,
		Output:      output,
		GatewayEnd:  gatewayEnd,
		Group:       group,
	})
	if err != nil && m.Programs != r.programs.id && ctx.Err() == nil {
		return nil, fmt.Errorf("%w\nIf the programs in %s have changed, restore them", err, filepath.Dir(programs.initDisk))
	} else if err != nil {
		return nil, err
	}
	var g *Guest
	if err = sentry.AttachLink(ctx, guestEnd); err == nil {
		g, err = r.newGuest(dir, m, sentry, gatewayEnd)
	}
	if err != nil {
		sentry.Kill()
		return nil, err
	}
	g.hot.family, g.hot.sentry, g.hot.copiedBytes = family.enlist(), sentry, uint64(len(hot))*abi.HotBlockBytes
	go g.awaitEnd()
	return g, nil
}
