//go:build linux

package runstep

import (
	"context"
	"os"
	"path/filepath"

	"github.com/moby/buildkit/executor"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandpit/sandpit/internal/guest/trust"
)

// trustDir is on a file system of the step's own, so that the step finds its image as it is.
const trustDir = "/dev/sandpit-ca"

// trustCA makes the step trust the bundle's root certificate, if there is one.
func (b *bundle) trustCA(ctx context.Context, spec *specs.Spec) error {
	if b.caPEM == "" {
		return nil
	}
	files, env := trust.Add(b.caPEM, trustDir, spec.Process.Env, func(path string) string {
		inside, _ := hostPath(spec, path) // empty after an error, which reads as a missing file
		return inside
	})
	dir := filepath.Join(b.dir, "ca")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil { //nolint:gosec // every user of the step reads it
			return err
		}
	}
	// gVisor makes the mount point in the image all the same.
	b.onRemove(executor.MountStubsCleaner(context.WithoutCancel(ctx), spec.Root.Path, []executor.Mount{{Dest: trustDir}}, true))
	spec.Process.Env = env
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: trustDir, Type: "bind", Source: dir, Options: []string{"rbind", "ro"}})
	return nil
}
