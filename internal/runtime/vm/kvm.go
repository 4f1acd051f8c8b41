//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
)

// trialTimeout is many times what a boot should take with KVM.
const trialTimeout = 8 * time.Second

// trial records a trial boot that succeeded, which holds while its conditions do.
type trial struct {
	PassedUnder string `json:"passedUnder"`
}

// TryKVM returns nil if a machine boots with KVM, since the device can be there and not work. A success is kept in the file
// at cache, and used again unless force is set. A failure is not: it may come only from a busy host.
func (t *Tools) TryKVM(ctx context.Context, scratchDir, cache string, force bool) error {
	access, err := qemu.KVMAccess()
	if err != nil {
		return err
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return cachedTrial(ctx, cache, fmt.Sprintln(access, t.Monitor.Version, t.Kernel.Release, string(bootID)), force,
		func() error { return t.bootTrial(ctx, scratchDir, true, trialTimeout) })
}

func cachedTrial(ctx context.Context, cache, conditions string, force bool, try func() error) error {
	var last trial
	if !force && manifest.ReadJSON(cache, &last) == nil && last.PassedUnder == conditions {
		return nil
	}
	if err := try(); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		_ = os.Remove(cache) // it need not exist
		return fmt.Errorf("a trial boot failed: %w", err)
	}
	_ = manifest.WriteJSON(cache, trial{conditions}) // if this fails, the trial is only repeated
	return nil
}

// bootTrial keeps its guest in dir, as a runtime does.
func (t *Tools) bootTrial(ctx context.Context, dir string, kvm bool, timeout time.Duration) error {
	r, err := New(ctx, Options{Dir: dir, Tools: t, KVM: kvm})
	if err != nil {
		return err
	}
	defer r.Close()
	scratch, err := os.MkdirTemp(dir, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	root, disk := filepath.Join(scratch, "root"), filepath.Join(scratch, "disk")
	_, _, err = t.bootFiles(scratch)
	if err := errors.Join(err, os.Mkdir(root, 0o755), erofs.Write(ctx, disk, root)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the guest's init did not answer within %s", timeout))
	defer cancel()
	g, err := r.boot(ctx, runtime.Spec{Disk: disk, Size: runtime.Size{MemoryMiB: 256, CPUs: 1, DiskGiB: 1}})
	if err == nil {
		g.Stop()
	}
	return err
}
