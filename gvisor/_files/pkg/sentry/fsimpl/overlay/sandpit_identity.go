package overlay

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// identify gives a new dentry its device and inode numbers. ino is its number on its top layer.
func (d *dentry) identify(ino uint64) {
	d.devMajor.Store(linux.UNNAMED_MAJOR)
	d.devMinor.Store(d.fs.dirDevMinor)
	d.ino.Store(d.fs.inodeNumber(d.topLayer(), ino))
}

// inodeNumber interleaves the numbers of all layers. A file that has been copied up has its old one.
func (fs *filesystem) inodeNumber(layer vfs.VirtualDentry, ino uint64) uint64 {
	number := ino * uint64(len(fs.opts.LowerRoots)+1)
	for i, root := range fs.opts.LowerRoots {
		if root.Mount() == layer.Mount() {
			return number + uint64(i+1)
		}
	}
	fs.dirInoCacheMu.Lock()
	defer fs.dirInoCacheMu.Unlock()
	if old, copied := fs.dirInoCache[layerDevNoAndIno{ino: ino}]; copied {
		return old
	}
	return number
}

// keepIdentity notes that d now has this number on the upper layer. The notes are in
// dirInoCache, since snapshots hold that. There is at most one for each file of the lower layers.
func (d *dentry) keepIdentity(upperIno uint64) {
	if d.landlockLinked { // it has other names, which stay behind as another file
		d.ino.Store(d.fs.inodeNumber(d.upperVD, upperIno))
		return
	}
	d.fs.dirInoCacheMu.Lock()
	defer d.fs.dirInoCacheMu.Unlock()
	d.fs.dirInoCache[layerDevNoAndIno{ino: upperIno}] = d.ino.Load()
}
