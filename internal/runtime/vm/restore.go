//go:build linux

package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// exitTimeout is how long a QEMU that has stopped answering may take to end.
const exitTimeout = time.Second

func (r *Runtime) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	m, err := manifest.Read[snapshotConfig](dir)
	if err != nil {
		return nil, err
	}
	if m.Config.Hardware != r.hardware() {
		return nil, fmt.Errorf("the snapshot is for another kind of machine (%q, and this is %q)\nBuild the image again", m.Config.Hardware, r.hardware())
	}
	if err := m.Verify(&r.checksums, dir, spec.Disk, m.Config.Disk); err != nil {
		return nil, err
	}
	chain := &layers.Chain{}
	if m.Config.isLayered() {
		if chain, err = layers.Open(dir); err != nil {
			return nil, err
		}
	}
	defer chain.Close()
	g, err := r.launch(ctx, spec.Disk, m.Config.guestConfig, func(o *qemu.Options, files *process.Files) error {
		o.Restore, o.Memory = true, files.Add(r.openBase(dir, o.Dir))
		if err := manifest.WriteJSON(filepath.Join(o.Dir, baseChecksumFile), m.Files[memoryFile]); err != nil {
			return err
		}
		if !m.Config.isLayered() {
			return fsutil.CopySparse(o.Layer, files.Add(os.Open(filepath.Join(dir, layerFile))))
		}
		return fillDisk(o.Layer, chain, m.Config.LayerBytes)
	}, func(g *Guest, ctx context.Context) error { return g.load(ctx, dir, chain) })
	if err != nil {
		return nil, err
	}
	return g, nil
}

// openBase returns the file that a guest maps, open only for reading.
func (r *Runtime) openBase(snapshot, guestDir string) (*os.File, error) {
	shared, err := os.Open(filepath.Join(snapshot, memoryFile))
	if err != nil || !r.options.NoSharing {
		return shared, err
	}
	defer shared.Close()
	own, err := createFile(guestDir, memoryFile)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(fsutil.CopySparse(own, shared), own.Close()); err != nil {
		return nil, err
	}
	return os.Open(own.Name())
}

// fillDisk copies from file to file, so that the two share blocks if the file system can do that.
func fillDisk(disk *os.File, chain *layers.Chain, size int64) error {
	if err := disk.Truncate(size); err != nil {
		return err
	}
	for e := range chain.Within(layers.Disk) {
		layer := chain.Files[1+e.Layer]
		_, fromErr := layer.Seek(int64(e.Offset), io.SeekStart)
		_, toErr := disk.Seek(int64(e.Start-layers.DiskStart), io.SeekStart)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		if _, err := io.CopyN(disk, layer, int64(e.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

// load completes a machine that has mapped the base of the snapshot in dir, and lets it run.
func (g *Guest) load(ctx context.Context, dir string, chain *layers.Chain) error {
	g.keepAsLast(dir)
	if len(chain.Extents) > 0 && chain.Extents[0].Start < layers.DiskStart {
		if err := bounded.Wait(ctx, func() error { return g.fillMemory(chain) }); err != nil {
			bounded.Sleep(g.alive, exitTimeout) // if QEMU is ending, its own reason says more
			return err
		}
	}
	devices, err := os.Open(filepath.Join(dir, devicesFile))
	if err != nil {
		return err
	}
	defer devices.Close()
	if err := g.machine.Load(devices); err != nil {
		return err
	}
	return g.thaw(ctx, true)
}

// fillMemory writes into QEMU's process, so QEMU never holds a descriptor of a layer.
func (g *Guest) fillMemory(chain *layers.Chain) error {
	memory, err := g.machine.OpenMemory(g.config.MemoryMiB)
	if err != nil {
		return err
	}
	defer memory.Close()
	buffer := make([]byte, 256<<10)
	for e := range chain.Within(layers.Memory) {
		pages := io.NewSectionReader(chain.Files[1+e.Layer], int64(e.Offset), int64(e.Bytes()))
		if n, err := io.CopyBuffer(io.NewOffsetWriter(memory, int64(e.Start)), pages, buffer); n < pages.Size() {
			return fmt.Errorf("filling the guest's memory: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
	}
	return nil
}
