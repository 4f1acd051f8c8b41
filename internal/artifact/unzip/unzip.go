// Package unzip unpacks an artifact's zip, which it does not trust.
package unzip

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	MaxZipBytes      = 2 << 30
	maxUnpackedBytes = 8 << 30
	maxEntries       = 200_000
	maxDepth         = 200
	// maxIndexBytes bounds the zip's list of entries, which is read whole before they can be counted.
	maxIndexBytes = 64 << 20
	// These are Linux's limits on one part of a path, and on a link's target.
	maxNameBytes = 255
	maxLinkBytes = 4095
	// chunkBytes is how much is written between two checks of the room on disk.
	chunkBytes = 16 << 20
	// entryBytes is what an entry is taken to cost on disk, beyond its content.
	entryBytes = 4096
)

// InvalidError says what is wrong with a zip, in a full sentence.
type InvalidError struct {
	Reason string
}

func (e *InvalidError) Error() string { return e.Reason }

func invalid(format string, args ...any) error {
	return &InvalidError{"The code artifact " + fmt.Sprintf(format, args...) + "."}
}

// ErrTooLarge is a zip of more than MaxZipBytes.
var ErrTooLarge = invalid("is larger than %d GiB", MaxZipBytes>>30)

// Unpack writes a zip's files, links and directories under dir, which must be empty. It checks the zip's list of entries
// before it writes anything. If checkSpace is not nil, Unpack calls it periodically with the bytes left to write.
func Unpack(ctx context.Context, file io.ReaderAt, size int64, dir string, checkSpace func(bytes int64) error) error {
	source := &meteredReader{file, maxIndexBytes}
	reader, err := zip.NewReader(source, size)
	switch {
	case source.left < 0:
		return invalid("has more than %d entries, or names too long to list", maxEntries)
	case err != nil && !errors.Is(err, zip.ErrInsecurePath):
		return invalid("is not a valid zip file")
	}
	source.left = math.MaxInt64
	entries, err := check(reader.File)
	if err != nil {
		return err
	}
	// A Root can write a longer path than the build could then open.
	longest := slices.MaxFunc(entries, func(a, b *entry) int { return len(a.name) - len(b.name) })
	if _, err := os.Lstat(filepath.Join(dir, longest.name)); errors.Is(err, syscall.ENAMETOOLONG) {
		return invalid("has the path %.200q, which is too long to unpack", longest.name)
	}

	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	p := &progress{ctx: ctx, checkSpace: checkSpace, unchecked: chunkBytes}
	for _, e := range entries {
		p.left += entryBytes
		if e.mode.IsRegular() {
			p.left += int64(e.file.UncompressedSize64) //nolint:gosec // check has bounded it
		}
	}
	for _, e := range entries {
		if err := p.advance(entryBytes); err != nil {
			return err
		}
		if err := e.write(root, p); err != nil {
			return err
		}
	}
	return nil
}

// progress ends an unpacking that is cancelled or runs out of room, even within one large file.
type progress struct {
	ctx             context.Context
	checkSpace      func(bytes int64) error
	left, unchecked int64
}

func (p *progress) advance(bytes int64) error {
	if p.unchecked >= chunkBytes && p.checkSpace != nil {
		p.unchecked = 0
		if err := p.checkSpace(p.left); err != nil {
			return err
		}
	}
	p.left, p.unchecked = p.left-bytes, p.unchecked+bytes
	return p.ctx.Err()
}

type entry struct {
	name string
	mode fs.FileMode
	file *zip.File // nil for a directory that the zip only implies
}

// check validates the entries, and returns them with each directory before its contents. It refuses an entry below a link or
// a file, so nothing is ever written through a link.
func check(files []*zip.File) ([]*entry, error) {
	var entries []*entry
	byName := map[string]*entry{}
	add := func(e *entry) error {
		earlier := byName[e.name]
		switch {
		case earlier == nil && len(entries) == maxEntries:
			return invalid("has more than %d entries", maxEntries)
		case earlier == nil:
			byName[e.name], entries = e, append(entries, e)
		case earlier.mode.Type() != e.mode.Type():
			return invalid("uses the path %q for two kinds of entry", e.name)
		case e.file != nil:
			*earlier = *e // the later wins, as with unzip
		}
		return nil
	}

	var total uint64
	for _, file := range files {
		name := path.Clean(strings.ReplaceAll(file.Name, `\`, "/")) // as Windows' tools write them
		total += min(file.UncompressedSize64, maxUnpackedBytes+1)
		if total > maxUnpackedBytes {
			return nil, invalid("unpacks to more than %d GiB", maxUnpackedBytes>>30)
		}
		switch mode := modeOf(file); {
		case !filepath.IsLocal(name) || strings.ContainsRune(name, 0):
			return nil, invalid("has the path %.200q, which leaves its root", file.Name)
		case strings.Count(name, "/") > maxDepth:
			return nil, invalid("has a path more than %d levels deep", maxDepth)
		case slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > maxNameBytes }):
			return nil, invalid("has the path %.200q, with a name of more than %d bytes", name, maxNameBytes)
		case name == ".":
		case mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return nil, invalid("has the entry %.200q, which is not a file, a directory or a link", name)
		default:
			for i := range name {
				if name[i] != '/' {
					continue
				}
				if err := add(&entry{name: name[:i], mode: fs.ModeDir | 0o755}); err != nil {
					return nil, err
				}
			}
			if err := add(&entry{name, mode, file}); err != nil {
				return nil, err
			}
		}
	}

	// The builder reads these itself, so as links they could name any file of this machine.
	for _, name := range []string{"Dockerfile", ".dockerignore", "Dockerfile.dockerignore"} {
		if e := byName[name]; e != nil && !e.mode.IsRegular() {
			return nil, invalid("has a %s that is not a regular file", name)
		}
	}
	if byName["Dockerfile"] == nil {
		return nil, invalid("has no Dockerfile at its root")
	}
	return entries, nil
}

// modeOf leaves the owner able to read and remove everything.
func modeOf(file *zip.File) fs.FileMode {
	const madeOnUnix, madeOnMacOS = 3, 19
	mode := file.Mode() & (fs.ModeType | fs.ModePerm)
	if strings.HasSuffix(file.Name, `\`) {
		mode |= fs.ModeDir
	}
	if system := file.CreatorVersion >> 8; (system != madeOnUnix && system != madeOnMacOS) || mode.Perm() == 0 {
		mode = mode.Type() | 0o644
		if mode.IsDir() {
			mode |= 0o111
		}
	}
	if mode.IsDir() {
		return mode | 0o700
	}
	return mode | 0o400
}

func (e *entry) write(root *os.Root, p *progress) error {
	if e.mode.IsDir() {
		return errors.Join(root.Mkdir(e.name, 0o700), root.Chmod(e.name, e.mode.Perm()))
	}
	// The reader fails past the declared size, so the checked sizes cannot be exceeded.
	opened, err := e.file.Open()
	if err != nil {
		return invalid("has the entry %.200q in a form that cannot be read", e.name)
	}
	defer opened.Close()
	content := entryReader{opened, e.name, p}

	if e.mode&fs.ModeSymlink != 0 {
		return e.writeLink(root, content)
	}
	file, err := root.OpenFile(e.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(e.mode.Perm()), file.Close())
}

func (e *entry) writeLink(root *os.Root, content io.Reader) error {
	target, err := io.ReadAll(io.LimitReader(content, maxLinkBytes+1))
	switch {
	case err != nil:
		return err
	case len(target) == 0:
		return invalid("has the link %.200q, whose target is empty", e.name)
	case bytes.ContainsRune(target, 0):
		return invalid("has the link %.200q, whose target holds a NUL byte", e.name)
	case len(target) > maxLinkBytes:
		return invalid("has the link %.200q, whose target is longer than %d bytes", e.name, maxLinkBytes)
	}
	err = root.Symlink(string(target), e.name)
	if errors.Is(err, syscall.ENAMETOOLONG) { // macOS and XFS allow less
		return invalid("has the link %.200q, whose target is too long to unpack", e.name)
	}
	return err
}

// entryReader reports a read error as an InvalidError, to tell it from a failure to write to the disk.
type entryReader struct {
	io.Reader
	name     string
	progress *progress
}

func (r entryReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = invalid("is damaged at %.200q", r.name)
	}
	return n, cmp.Or(r.progress.advance(int64(n)), err)
}

type meteredReader struct {
	io.ReaderAt
	left int64
}

func (r *meteredReader) ReadAt(p []byte, offset int64) (int, error) {
	r.left -= int64(len(p))
	if r.left < 0 {
		return 0, errors.New("read too much")
	}
	return r.ReaderAt.ReadAt(p, offset)
}
