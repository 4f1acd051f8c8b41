package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/buildkit/frontend/dockerui"
	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"

	"github.com/sandpit/sandpit/internal/artifact"
)

// A source is what a build reads, as the directories that BuildKit asks for by name.
type source struct {
	dirs map[string]fsutil.FS
	root *os.Root // nil if there is only a Dockerfile
}

func openSource(listed *artifact.Files) (*source, error) {
	s := &source{}
	var err error
	if listed.Root != "" {
		if s.root, err = os.OpenRoot(listed.Root); err != nil {
			return nil, fmt.Errorf("opening the artifact: %w", err)
		}
	}
	var dockerfile *listedFS
	files, err := newContextFS(s.root, listed)
	if err == nil {
		dockerfile, err = loadDockerfile(files)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.dirs = map[string]fsutil.FS{
		dockerui.DefaultLocalNameContext:    files,
		dockerui.DefaultLocalNameDockerfile: dockerfile,
	}
	return s, nil
}

func (s *source) close() {
	if s.root != nil {
		s.root.Close()
	}
}

// A listedFS shows BuildKit a fixed list of files, all owned by root.
type listedFS struct {
	// stats is in the order of a walk: a directory, then all that it holds.
	// Their paths have the separator of this system, as fsutil expects.
	stats []*types.Stat
	open  func(name string) (io.ReadCloser, error)
}

func newContextFS(root *os.Root, listed *artifact.Files) (*listedFS, error) {
	// The Dockerfile alone may be a symbolic link, which is followed wherever it leads.
	dockerfile := filepath.Join(listed.Root, artifact.Dockerfile)
	lstat := func(name string) (fs.FileInfo, error) {
		if name == artifact.Dockerfile {
			return os.Stat(dockerfile)
		}
		return root.Lstat(name)
	}
	files := &listedFS{open: func(name string) (io.ReadCloser, error) {
		if listed.InMemory(name) {
			return listed.Open(name)
		}
		// O_NONBLOCK avoids a hang if a named pipe has replaced the file.
		const flags = os.O_RDONLY | syscall.O_NONBLOCK
		if name == artifact.Dockerfile {
			return os.OpenFile(dockerfile, flags, 0)
		}
		return root.OpenFile(name, flags, 0)
	}}
	for _, entry := range listed.Entries {
		if listed.InMemory(entry.Path) {
			files.stats = append(files.stats, inMemoryStat(entry.Path, entry.Size))
			continue
		}
		info, err := lstat(entry.Path)
		if err == nil && info.Mode().Type() != entry.Mode.Type() {
			err = fmt.Errorf("%s is now another kind of file", entry.Path)
		}
		if err != nil {
			return nil, fmt.Errorf("the artifact changed during the build: %w\nBuild again", err)
		}
		stat := &types.Stat{
			Path:     filepath.FromSlash(entry.Path),
			Mode:     uint32(entry.Mode),
			Linkname: entry.LinkTarget,
			// BuildKit reads a file again only if its size or this time differs.
			ModTime: artifact.ChangeTime(info),
		}
		if !info.IsDir() {
			stat.Size = info.Size()
		}
		files.stats = append(files.stats, stat)
	}
	slices.SortFunc(files.stats, func(a, b *types.Stat) int { return fsutil.ComparePath(a.Path, b.Path) })
	return files, nil
}

// inMemoryStat describes a file that is not on disk. Its time is always now. Otherwise
// BuildKit could reuse an earlier build's file of the same size.
func inMemoryStat(name string, size int64) *types.Stat {
	return &types.Stat{Path: name, Mode: 0o644, Size: size, ModTime: time.Now().UnixNano()}
}

func (f *listedFS) find(name string) (index int, found bool) {
	return slices.BinarySearchFunc(f.stats, filepath.FromSlash(name), func(stat *types.Stat, name string) int {
		return fsutil.ComparePath(stat.Path, name)
	})
}

// Walk visits target and what is below it, like [fs.WalkDir], but never the top directory.
func (f *listedFS) Walk(ctx context.Context, target string, visit fs.WalkDirFunc) error {
	stats := f.stats
	target = path.Join(".", path.Join("/", filepath.ToSlash(target)))
	if target != "." {
		first, found := f.find(target)
		if !found {
			return nil
		}
		stats = stats[first:]
		stats = stats[:1+countBelow(stats[0].Path, stats[1:])]
	}
	for i := 0; i < len(stats) && ctx.Err() == nil; i++ {
		stat := stats[i]
		err := visit(stat.Path, &fsutil.DirEntryInfo{Stat: stat.Clone()}, nil)
		switch {
		case errors.Is(err, fs.SkipDir) && stat.IsDir():
			i += countBelow(stat.Path, stats[i+1:])
		case errors.Is(err, fs.SkipDir):
			i += countBelow(filepath.Dir(stat.Path), stats[i+1:])
		case err != nil:
			return err
		}
	}
	return ctx.Err()
}

// countBelow counts the leading stats that are inside dir.
func countBelow(dir string, stats []*types.Stat) int {
	outside := slices.IndexFunc(stats, func(stat *types.Stat) bool { return !strings.HasPrefix(stat.Path, dir+string(filepath.Separator)) })
	if dir == "." || outside < 0 {
		return len(stats)
	}
	return outside
}

// Open opens a regular file of the list.
func (f *listedFS) Open(name string) (io.ReadCloser, error) {
	if i, found := f.find(name); !found || !fs.FileMode(f.stats[i].Mode).IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return f.open(name)
}
