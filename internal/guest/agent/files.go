//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// transfer serves [guest.OpFiles].
func (a *agent) transfer(host io.Writer, input *bufio.Reader, request guest.Request) {
	path := a.absolute(request.Path)
	switch request.Transfer {
	case guest.WriteFile:
		_ = guest.WriteMessage(host, guest.Reply{Failure: guest.FailureOf(a.writeFile(path, tree.Receive(input)))})
	case guest.WriteTree:
		_ = guest.WriteMessage(host, guest.Reply{Failure: guest.FailureOf(a.writeTree(path, tree.Receive(input)))})
	default:
		_ = tree.Send(host, func(sink tree.Sink) error { return read(request.Transfer, path, sink) }) // the host is told, if it is there
	}
	_, _ = io.Copy(io.Discard, input) // the host hangs up when it has the outcome
}

// absolute starts from the app's directory. It cleans nothing, since a last "/" or "/." has a meaning.
func (a *agent) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return strings.TrimSuffix(a.appSettings.WorkingDir, "/") + "/" + path
}

func read(transfer guest.Transfer, path string, sink tree.Sink) error {
	stat := os.Stat
	if transfer == guest.ReadTree {
		stat = os.Lstat
	}
	info, err := stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return &guest.Failure{Missing: guest.MissingPath, Message: "the MicroVM has no file or directory " + path}
	} else if err != nil {
		return err
	}
	switch {
	case transfer == guest.ReadTree && info.Mode().IsRegular() && info.Size() == 0:
		return readSizeless(path, info, sink)
	case transfer == guest.ReadTree:
		return tree.Walk(path, tree.TopName(path))(sink)
	case transfer == guest.ListDir && info.IsDir():
		return tree.List(path)(sink)
	case transfer == guest.ListDir, transfer == guest.StatFile:
		entry, _ := tree.Describe(path, tree.TopName(path), info) // a link that cannot be read is still described
		return sink(entry, nil)
	case info.IsDir():
		return fmt.Errorf("%s is a directory, not a file", path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a device, a socket or a pipe, not a file", path)
	}
	content, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	// The size of a file in /proc says nothing.
	return sink(tree.Entry{Name: info.Name(), Kind: tree.File, Mode: info.Mode(), Size: -1, ModTime: info.ModTime()}, content)
}

// readSizeless measures a file that seems empty, as those in /proc do, since an archive needs its size first.
func readSizeless(path string, info fs.FileInfo, sink tree.Sink) error {
	const maxBytes = 4 << 20
	file, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return err
	} else if len(content) > maxBytes {
		return fmt.Errorf("%s has no size, and holds more than %d MiB; copy it to stdout instead", path, maxBytes>>20)
	}
	return sink(tree.Entry{Name: tree.TopName(path), Kind: tree.File, Mode: info.Mode(), Size: int64(len(content)), ModTime: info.ModTime()}, bytes.NewReader(content))
}

// writeFile keeps the owner of a file that it replaces and, unless it is given one, its mode.
func (a *agent) writeFile(path string, source tree.Source) error {
	dir, name := filepath.Split(path)
	if name == "" || name == "." || name == ".." {
		return fmt.Errorf("%s names a directory; add the file's name", path)
	}
	owner, mode := a.appOwner, fs.FileMode(0o644)
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		stat := info.Sys().(*syscall.Stat_t)
		owner, mode = tree.Owner{UID: int(stat.Uid), GID: int(stat.Gid)}, info.Mode().Perm()
	}
	if err := a.makeDirs(dir); err != nil {
		return err
	}
	return tree.Unpack(dir, &owner, func(sink tree.Sink) error {
		return source(func(entry tree.Entry, content io.Reader) error {
			entry.Name, entry.Mode = name, cmp.Or(entry.Mode, mode)
			return sink(entry, content)
		})
	})
}

func (a *agent) writeTree(dir string, source tree.Source) error {
	if err := a.makeDirs(dir); err != nil {
		return err
	}
	return tree.Unpack(dir, &a.appOwner, source)
}

// makeDirs creates a directory and its missing parents, owned by the app's user.
func (a *agent) makeDirs(dir string) error {
	dir = filepath.Clean(dir)
	existing := dir
	info, err := os.Stat(existing)
	for err != nil && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a file, not a directory", existing)
	case existing == dir:
		return nil
	}
	missing, err := filepath.Rel(existing, dir)
	if err != nil {
		return err
	}
	return tree.Unpack(existing, &a.appOwner, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: missing, Kind: tree.Directory, Mode: 0o755}, nil)
	})
}
