//go:build linux

// Package vm runs each guest in a virtual machine, under its own Linux kernel.
//
// A guest is one monitor process and one directory. All its traffic with the host goes over its link, so the
// monitor, which is package qemu, need only provide memory, two disks and a network card.
package vm

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	goruntime "runtime"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// layoutVersion must grow with any change to a machine's devices.
	layoutVersion = 1
	// launchTimeout is far more than the largest guest needs under emulation.
	launchTimeout = 5 * time.Minute
	// monitorMiB and monitorTasks are what the monitor may use, beyond the guest's memory.
	monitorMiB, monitorTasks = 256, 256
)

// These are in a guest's directory. Stored guests have these names.
const (
	configFile = "makeup.json"
	// layerFile is the writable disk.
	layerFile = "layer.ext4"
	// lastDir has links to the files of the guest's last snapshot.
	lastDir = "last"
	// baseChecksumFile has the checksum of the base that a restored guest maps.
	baseChecksumFile = "base.json"
)

type Options struct {
	// Dir holds the guests' files. Only one Runtime may use it at a time.
	Dir   string
	Tools *Tools
	// KVM is for where [Tools.TryKVM] has succeeded. Without it, machines are emulated.
	KVM     bool
	Network egress.Policy
	// Cgroups is nil if guests cannot be limited.
	Cgroups *cgroup.Tree
	// Headroom, unless nil, returns how far the machine is from running out of memory. Below zero, a guest is killed.
	Headroom func() int64
	// NoSharing gives each restored guest its own copy of its snapshot's memory. Adopted guests keep the file that they have.
	NoSharing bool
}

// Runtime implements [runtime.Adopter]. It is safe for concurrent use.
type Runtime struct {
	options      Options
	checksums    fsutil.Checksums
	oomKiller    pressure.OOMKiller
	diskKiller   pressure.DiskKiller
	stopWatching context.CancelFunc
}

// guestConfig is how a machine was set up. Its JSON is a stored format.
type guestConfig struct {
	// Hardware must be the same for a restore. The kernel and the init are in the snapshot's memory.
	Hardware  string          `json:"hardware"`
	Disk      fsutil.Checksum `json:"disk"`
	MemoryMiB int             `json:"memoryMiB"`
	CPUs      int             `json:"cpus"`
}

// New prepares a runtime. Guests left in options.Dir are not disturbed.
func New(ctx context.Context, options Options) (*Runtime, error) {
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	r := &Runtime{options: options}
	ctx, r.stopWatching = context.WithCancel(context.WithoutCancel(ctx))
	go r.diskKiller.Run(ctx, options.Dir)
	if options.Headroom != nil {
		go r.oomKiller.Run(ctx, options.Headroom)
	}
	return r, nil
}

// Close frees the runtime, but not its tools. Guests that have not been stopped run on.
func (r *Runtime) Close() { r.stopWatching() }

// Checksums is its cache, to which whoever writes a disk may add.
func (r *Runtime) Checksums() *fsutil.Checksums { return &r.checksums }

func (r *Runtime) Version() string {
	return fmt.Sprintf("vm-%s-%dcpu-%s", r.hardware(), goruntime.NumCPU(), r.options.Tools.id)
}

func (r *Runtime) hardware() string {
	processor := "emulated"
	if r.options.KVM {
		processor = "kvm"
	}
	return fmt.Sprintf("%d-qemu%s-%s", layoutVersion, r.options.Tools.Monitor.Series(), processor)
}

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	g, err := r.boot(ctx, spec)
	if err != nil {
		return nil, err
	}
	return g.startApp(ctx, spec.App)
}

// startApp stops the guest if it fails.
func (g *Guest) startApp(ctx context.Context, app guest.App) (runtime.Guest, error) {
	if err := g.Start(ctx, app, egress.GuestFiles(initclient.Hostname)); err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// boot returns a guest whose init waits to be told of the app.
func (r *Runtime) boot(ctx context.Context, spec runtime.Spec) (_ *Guest, err error) {
	// Emulated processors would spin while the host has another of them waiting.
	m := guestConfig{Hardware: r.hardware(), MemoryMiB: spec.Size.MemoryMiB, CPUs: 1}
	if r.options.KVM {
		m.CPUs = min(spec.Size.CPUs, goruntime.NumCPU())
	}
	if m.Disk, err = r.checksums.Of(spec.Disk); err != nil {
		return nil, err
	}
	settings, _ := json.Marshal(guest.Machine{ // plain data cannot fail
		Address: netip.PrefixFrom(egress.GuestAddr, egress.PrefixBits).String(), Gateway: egress.GatewayAddr.String(),
		MTU: egress.MTU, MaxTasks: runtime.MaxTasks, AllCapabilities: spec.App.AllCapabilities,
	})
	return r.launch(ctx, spec.Disk, m, func(o *qemu.Options, files *process.Files) error {
		o.InitArgs, o.Memory = []string{"machine", hex.EncodeToString(settings)}, files.Add(process.UnnamedFile(o.Dir))
		image, initramfs, err := r.options.Tools.bootFiles(o.Dir)
		if err != nil {
			return err
		}
		o.Kernel, o.Initramfs = files.Add(privateCopy(o.Dir, image)), files.Add(privateCopy(o.Dir, initramfs))
		return errors.Join(o.Memory.Truncate(int64(m.MemoryMiB)<<20), r.options.Tools.formatLayer(ctx, o.Layer, spec.Size.DiskGiB))
	}, (*Guest).awaitBoot)
}

// fillFunc provides a new machine's memory and writable disk.
type fillFunc func(*qemu.Options, *process.Files) error

// launch starts a machine, and calls await to wait for its init.
func (r *Runtime) launch(ctx context.Context, disk string, m guestConfig, fill fillFunc, await func(*Guest, context.Context) error) (*Guest, error) {
	dir, err := os.MkdirTemp(r.options.Dir, "")
	if err != nil {
		return nil, err
	}
	g, err := r.startMachine(dir, disk, m, fill)
	if err != nil {
		return nil, errors.Join(err, guestdir.Remove(dir))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, launchTimeout, fmt.Errorf("the guest's init did not answer within %s", launchTimeout))
	defer cancel()
	if err := await(g, ctx); err != nil {
		if g.machine.HasEnded() {
			<-g.done
			err = cmp.Or(g.exit.Err, errors.New(g.exit.Exceeded))
		}
		g.Stop()
		return nil, err
	}
	return g, nil
}

func (r *Runtime) startMachine(dir, disk string, m guestConfig, fill fillFunc) (*Guest, error) {
	var files process.Files
	defer files.Close()
	link, gatewayEnd, err := egress.NewMachineLink()
	o := qemu.Options{
		Dir: dir, Jailer: r.options.Tools.init, KVM: r.options.KVM, MemoryMiB: m.MemoryMiB, CPUs: m.CPUs, NoMerging: r.options.NoSharing,
		Link: files.Add(link, err), GatewayEnd: files.Add(gatewayEnd, nil), MAC: egress.GuestMAC, MTU: egress.MTU,
		Image: files.Add(os.Open(disk)), Layer: files.Add(createFile(dir, layerFile)),
	}
	if files.Err != nil {
		return nil, files.Err
	}
	if err := fill(&o, &files); err != nil || files.Err != nil {
		return nil, cmp.Or(files.Err, err)
	}
	if err := manifest.WriteJSON(filepath.Join(dir, configFile), m); err != nil {
		return nil, err
	}
	limits := cgroup.Limits{MemoryBytes: int64(m.MemoryMiB+monitorMiB) << 20, CPUs: m.CPUs, Tasks: monitorTasks}
	if o.Group, err = r.options.Cgroups.New(guestdir.CgroupRecord(dir), limits); err != nil {
		return nil, err
	}
	machine, err := r.options.Tools.Monitor.Start(o)
	if errors.Is(err, process.ErrRefused) {
		err = userns.ExplainNamespaceFailure(err)
	}
	if err != nil {
		return nil, err
	}
	g, err := r.newGuest(dir, m, machine, gatewayEnd)
	if err != nil {
		machine.Kill()
		machine.Close()
		return nil, err
	}
	go g.awaitEnd()
	return g, nil
}

func createFile(dir, name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// privateCopy is for a file that a monitor opens by name, and so might change for the machines after it.
func privateCopy(dir string, shared *os.File) (*os.File, error) {
	file, err := process.UnnamedFile(dir)
	if err == nil {
		_, err = io.Copy(file, io.NewSectionReader(shared, 0, math.MaxInt64))
		err = errors.Join(err, file.Chmod(0o444))
	}
	return file, err
}
