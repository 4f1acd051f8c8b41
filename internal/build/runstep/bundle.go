//go:build linux

package runstep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/continuity/fs"
	"github.com/moby/buildkit/executor"
	"github.com/moby/buildkit/executor/oci"
	"github.com/moby/buildkit/snapshot"
	"github.com/moby/buildkit/util/network"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
)

// A bundle is a step's directory, with its OCI configuration and the mounts
// that this refers to.
type bundle struct {
	dir string
	// caPEM is a root certificate that the step must trust, or empty.
	caPEM string
	undo  []func() error
}

// prepare writes the bundle. The caller must remove it, even after an error.
func (b *bundle) prepare(ctx context.Context, root executor.Mount, mounts []executor.Mount, meta executor.Meta) (*specs.Spec, error) {
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return nil, err
	}
	b.undo = append(b.undo, func() error { return os.RemoveAll(b.dir) })
	// The step's variables may hold a secret, which must not reach the disk.
	if err := unix.Mount("bundle", b.dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
		return nil, fmt.Errorf("mounting the step's directory: %w", err)
	}
	b.undo = append(b.undo, func() error { return unix.Unmount(b.dir, unix.MNT_DETACH) })

	mountable, err := root.Src.Mount(ctx, false)
	if err != nil {
		return nil, err
	}
	rootDir, err := b.mount(snapshot.LocalMounter(mountable))
	if err != nil {
		return nil, err
	}
	b.onRemove(executor.MountStubsCleaner(context.WithoutCancel(ctx), rootDir, mounts, meta.RemoveMountStubsRecursive))

	spec, err := b.generateSpec(ctx, rootDir, mounts, meta)
	if err != nil {
		return nil, err
	}
	spec.Root = &specs.Root{Path: rootDir, Readonly: root.Readonly || meta.ReadonlyRootFS}
	spec.Process.NoNewPrivileges = false // as under Docker, so that sudo works
	spec.Process.Rlimits = append(spec.Process.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_NPROC", Soft: runtime.MaxTasks, Hard: runtime.MaxTasks})
	if err := b.adaptMounts(spec); err != nil {
		return nil, err
	}
	if err := b.trustCA(ctx, spec); err != nil {
		return nil, err
	}
	if err := makeWorkingDir(rootDir, spec.Process); err != nil {
		return nil, err
	}
	config, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	return spec, os.WriteFile(filepath.Join(b.dir, "config.json"), config, 0o600)
}

func (b *bundle) generateSpec(ctx context.Context, rootDir string, mounts []executor.Mount, meta executor.Meta) (*specs.Spec, error) {
	asUser, err := withUser(rootDir, meta.User)
	if err != nil {
		return nil, fmt.Errorf("USER %s: %w", meta.User, err)
	}
	resolvConf := filepath.Join(b.dir, "resolv.conf")
	if err := os.WriteFile(resolvConf, []byte(egress.ResolvConf), 0o644); err != nil { //nolint:gosec // every user of the step reads it
		return nil, err
	}
	dir, err := os.OpenRoot(b.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	hosts, removeHosts, err := oci.GetHostsFile(ctx, dir, meta.ExtraHosts, nil, meta.Hostname)
	if err != nil {
		return nil, err
	}
	b.onRemove(removeHosts)
	// This leaves the default in place: a new, empty network namespace.
	noNetwork, err := network.NewNoneProvider().New(ctx, meta.Hostname, network.NamespaceOptions{})
	if err != nil {
		return nil, err
	}
	spec, release, err := oci.GenerateSpec(ctx, meta, mounts, filepath.Base(b.dir), resolvConf, filepath.Join(b.dir, hosts), noNetwork,
		"", oci.ProcessSandbox, nil, "", false, "", nil, asUser)
	if err != nil {
		return nil, err
	}
	b.onRemove(release)
	return spec, nil
}

// adaptMounts turns mounts meant for runc into ones that gVisor understands.
func (b *bundle) adaptMounts(spec *specs.Spec) error {
	for i, m := range spec.Mounts {
		if m.Type != "overlay" {
			continue
		}
		overlay := mount.Mount{Type: m.Type, Source: m.Source, Options: m.Options}
		dir, err := b.mount(snapshot.LocalMounterWithMounts([]mount.Mount{overlay}))
		if err != nil {
			return err
		}
		spec.Mounts[i] = specs.Mount{Destination: m.Destination, Type: "bind", Source: dir, Options: []string{"rbind"}}
		if overlay.ReadOnly() {
			spec.Mounts[i].Options = []string{"rbind", "ro"}
		}
	}
	// gVisor covers an empty /tmp with a tmpfs, which would lose what the step
	// leaves there, unless the spec mounts something on it. It skips a mount
	// whose type it does not know.
	if !slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return filepath.Clean(m.Destination) == "/tmp" }) {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/tmp", Type: "unmounted"})
	}
	return nil
}

// hostPath is where the host finds a path that the step would use. The image's links cannot lead out of its root.
func hostPath(spec *specs.Spec, path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(spec.Process.Cwd, path)
	}
	return fs.RootPath(spec.Root.Path, path)
}

func makeWorkingDir(rootDir string, process *specs.Process) error {
	dir, err := fs.RootPath(rootDir, process.Cwd)
	if err == nil {
		err = user.MkdirAllAndChown(dir, 0o755, int(process.User.UID), int(process.User.GID), user.WithOnlyNew)
	}
	if err != nil {
		return fmt.Errorf("WORKDIR %s: %w", process.Cwd, err)
	}
	return nil
}

func (b *bundle) mount(mounter snapshot.Mounter) (dir string, err error) {
	b.undo = append(b.undo, mounter.Unmount)
	return mounter.Mount()
}

func (b *bundle) onRemove(undo func()) {
	b.undo = append(b.undo, func() error {
		undo()
		return nil
	})
}

func (b *bundle) remove() error {
	var errs []error
	for _, undo := range slices.Backward(b.undo) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}
