//go:build linux

package erofs

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Tree is the files of an image. They must not change while it is written.
type Tree struct {
	Root string
	// Layers are those that overlayfs shows at Root, lowest first, all on one file system. Nil means that Root is a plain directory.
	Layers []Layer
}

// A Layer is one directory of an overlay.
type Layer struct {
	Dir string
	// ID must differ between any two layers whose contents may differ.
	ID string
}

// A file is one name in a tree. In a list of them, a directory is followed by all that it holds. It is stored in an [Index].
type file struct {
	Name string
	// Below counts all that a directory holds, at any depth.
	Below int
	// Layer is the highest that has a say in this file, or in anything below it.
	Layer int
	// Link is the same for the hard links of a file, and zero if it has none.
	Link fileID

	Mode           uint16
	UID, GID, Rdev uint32
	Mtime          uint64
	MtimeNsec      uint32
	Data           extent
}

type fileID struct{ Device, Inode uint64 }

// An extent is a file's data in an image. It is zero until that is written.
type extent struct {
	Start uint32
	Size  uint64
	// CRC is that of the image from its second block to the end of this extent's last.
	CRC uint32
}

func (f *file) is(kind uint16) bool { return f.Mode&unix.S_IFMT == kind }

// children yields the position of each entry of the directory at files[dir].
func children(files []file, dir int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := dir + 1; i <= dir+files[dir].Below && yield(i); {
			i += 1 + files[i].Below
		}
	}
}

// A scanner lists a tree. What a path holds depends only on the highest layer that has the path, and on those below that.
// So if an earlier tree had the same layers up to there, the scanner takes the path from its list without looking.
type scanner struct {
	Tree
	files, earlier []file
	// sharedLayers is how many of the lowest layers the earlier tree had too.
	sharedLayers int
}

// notEarlier stands for a position in the earlier list, where that has no such path.
const notEarlier = -1

func scan(tree Tree, earlier *Index) ([]file, error) {
	s := scanner{Tree: tree, earlier: earlier.Files, files: make([]file, 0, len(earlier.Files))}
	var all []int
	for i, layer := range tree.Layers {
		all = append(all, i)
		if i == s.sharedLayers && i < len(earlier.Layers) && earlier.Layers[i] == layer.ID {
			s.sharedLayers++
		}
	}
	root := notEarlier
	if len(s.earlier) > 0 {
		root = 0
	}
	err := s.add("", "", max(0, len(all)-1), all, root)
	return s.files, err
}

// add lists a path and all below it. Layers are those in which it is a directory, and before is its position in the earlier list.
func (s *scanner) add(path, name string, layer int, layers []int, before int) error {
	if before != notEarlier && s.earlier[before].Layer == layer && layer < s.sharedLayers {
		s.files = append(s.files, s.earlier[before:before+1+s.earlier[before].Below]...)
		return nil
	}
	info, err := os.Lstat(s.Root + "/" + path) // with the slash, a link is followed at the root alone
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	f := file{
		Name: name, Layer: layer, Mode: uint16(stat.Mode), UID: stat.Uid, GID: stat.Gid, Rdev: uint32(stat.Rdev),
		Mtime: uint64(stat.Mtim.Sec), MtimeNsec: uint32(stat.Mtim.Nsec),
	}
	if !info.IsDir() && stat.Nlink > 1 {
		f.Link = fileID{stat.Dev, stat.Ino}
		if s.Layers != nil {
			f.Link.Device = 0 // each mount of an overlay has its own
		}
	}
	position := len(s.files)
	s.files = append(s.files, f)
	if info.IsDir() {
		err = s.addEntries(path, layer, layers, before)
		s.files[position].Below = len(s.files) - position - 1
	}
	return err
}

func (s *scanner) addEntries(dir string, dirLayer int, dirLayers []int, dirBefore int) error {
	entries, err := os.ReadDir(filepath.Join(s.Root, dir))
	if err != nil {
		return err
	}
	origins, err := s.originsIn(dir, dirLayers)
	if err != nil {
		return err
	}
	earlier := map[string]int{}
	if dirBefore != notEarlier {
		for i := range children(s.earlier, dirBefore) {
			earlier[s.earlier[i].Name] = i
		}
	}
	for _, entry := range entries {
		name := entry.Name()
		from, known := origins[name]
		if !known {
			from.highest = dirLayer
		}
		before, found := earlier[name]
		if !found {
			before = notEarlier
		}
		if err := s.add(filepath.Join(dir, name), name, from.highest, from.asDir, before); err != nil {
			return err
		}
	}
	return nil
}

// An origin says which layers have an entry.
type origin struct {
	highest int
	// asDir leaves out those where it is a link, which must not be followed.
	asDir []int
}

// originsIn returns the origins of a directory's entries. An entry that has none counts as coming from the directory's highest layer.
func (s *scanner) originsIn(dir string, layers []int) (map[string]origin, error) {
	origins := map[string]origin{}
	if len(layers) < 2 || slices.ContainsFunc(layers, func(layer int) bool { return mayRedirect(filepath.Join(s.Layers[layer].Dir, dir)) }) {
		return origins, nil
	}
	for _, layer := range layers {
		entries, err := os.ReadDir(filepath.Join(s.Layers[layer].Dir, dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			from := origins[entry.Name()]
			from.highest = layer
			if entry.IsDir() {
				from.asDir = append(from.asDir, layer)
			}
			origins[entry.Name()] = from
		}
	}
	return origins, nil
}

// mayRedirect reports whether overlayfs may take a directory's entries from another path, as it does after a rename.
func mayRedirect(dir string) bool {
	return slices.ContainsFunc([]string{"trusted.overlay.redirect", "user.overlay.redirect"}, func(attribute string) bool {
		_, err := unix.Lgetxattr(dir, attribute, nil)
		return !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP)
	})
}
