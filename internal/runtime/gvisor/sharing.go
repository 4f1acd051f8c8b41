//go:build linux

package gvisor

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

func (r *Runtime) Footprint(dir string) (runtime.Footprint, error) {
	m, err := manifest.Read[guestConfig](dir)
	if err != nil || !m.Config.Layered {
		return runtime.Footprint{OwnBytes: m.Bytes()}, err
	}
	index, shared, err := memoryIn(dir)
	state := m.Files[stateFile].Bytes
	if r.noSharing {
		return runtime.Footprint{OwnBytes: state + shared.Bytes()}, err
	}
	copied := min(shared.Bytes(), int64(len(r.hot.familyOf(index).toCopy(index)))*abi.HotBlockBytes)
	return runtime.Footprint{OwnBytes: state + copied, Shared: shared}, err
}

func (r *Runtime) SharedPages() runtime.SharedPages {
	all := runtime.SharedPages{}
	for _, pages := range r.sharing.Range {
		all.Add(pages.(runtime.SharedPages))
	}
	return all
}

// noteSharing counts the memory in the guest's chain as in use, until it ends or shares another. What it has copied since
// still counts, which errs on the safe side.
func (g *Guest) noteSharing() {
	if _, pages, err := memoryIn(g.dir); err == nil && (!g.runtime.noSharing || g.adopted) { // it need have no chain
		g.runtime.sharing.Store(g, pages)
	}
}

// memoryIn measures the chain in dir. A guest's files are left out: they are cache, whether or not they are shared.
func memoryIn(dir string) (layers.Index, runtime.SharedPages, error) {
	index, err := layers.ReadIndex(dir)
	if err != nil {
		return index, nil, err
	}
	pages := runtime.SharedPages{}
	for i, bytes := range index.BytesByLayer(layers.Memory) {
		info, err := os.Stat(filepath.Join(dir, index.Layers[i].Name()))
		if err != nil {
			return index, nil, err
		}
		stat := info.Sys().(*syscall.Stat_t)
		pages[runtime.FileID{Device: stat.Dev, Inode: stat.Ino}] = bytes
	}
	return index, pages, nil
}
