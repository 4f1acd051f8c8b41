//go:build linux

package vm

import (
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

// lastSnapshot is what a guest's next snapshot is compared with, and shares files with.
//
// It is only a cache, since the guest has all of its own memory and disk. So if a part of it is
// missing or damaged, as after a crash or for a guest of an older sandpit, that part is written anew.
type lastSnapshot struct {
	// base is nil, and chain empty, if there is no intact one.
	base  *os.File
	chain *layers.Chain
}

// keepAsLast links the files of a snapshot that the guest was restored from, or has just written.
// It copies nothing if the links cannot be made, since that would cost as much as they save.
func (g *Guest) keepAsLast(snapshot string) {
	dir := filepath.Join(g.dir, lastDir)
	if os.RemoveAll(dir) != nil || os.Mkdir(dir, 0o700) != nil {
		return
	}
	entries, _ := os.ReadDir(snapshot)
	for _, entry := range entries {
		if name := entry.Name(); name != devicesFile && name != layerFile {
			_ = os.Link(filepath.Join(snapshot, name), filepath.Join(dir, name))
		}
	}
}

func (g *Guest) openLast() lastSnapshot {
	dir, last := filepath.Join(g.dir, lastDir), lastSnapshot{chain: &layers.Chain{}}
	m, err := manifest.Read[snapshotConfig](dir)
	if err != nil {
		return last
	}
	// Without this check, the next manifest would vouch for a damaged file.
	areIntact := func(names ...string) bool {
		for _, name := range names {
			if manifest.Check(&g.runtime.checksums, filepath.Join(dir, name), m.Files[name]) != nil {
				return false
			}
		}
		return true
	}
	if areIntact(memoryFile) {
		last.base, _ = os.Open(filepath.Join(dir, memoryFile))
	}
	if index, err := layers.ReadIndex(dir); err == nil && areIntact(index.Names()...) {
		if chain, err := layers.Open(dir); err == nil {
			last.chain = chain
		}
	}
	return last
}

func (l lastSnapshot) close() {
	l.base.Close()
	l.chain.Close()
}
