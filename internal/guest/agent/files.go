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
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// transfer serves [guest.OpFiles] and [guest.OpFileCall].
func (a *agent) transfer(host io.Writer, input *bufio.Reader, request guest.Request) {
	hungUp := make(chan struct{})
	awaitHangUp := func() { // the host hangs up when it has the outcome
		_, _ = io.Copy(io.Discard, input)
		close(hungUp)
	}
	answer, receive, watch := a.answer, a.receiveFiles, a.watchFiles
	if request.FromHome {
		answer, receive, watch = a.answerUser, a.overwrite, a.watchFromHome
	}
	// The host is told of a failure, if it is there.
	switch request.Transfer {
	case guest.Watch:
		go awaitHangUp()
		_ = guest.WriteMessage(host, guest.WatchReply{Failure: guest.FailureOf(watch(host, hungUp, request.FileRequest))})
		<-hungUp
		return
	case guest.WriteFile, guest.WriteTree:
		_ = guest.WriteMessage(host, guest.Reply{Failure: guest.FailureOf(receive(request.FileRequest, tree.Receive(input)))})
	default:
		_ = tree.Send(host, func(sink tree.Sink) error { return answer(request.FileRequest, sink) })
	}
	awaitHangUp()
}

// answer serves a request that sends no file.
func (a *agent) answer(request guest.FileRequest, sink tree.Sink) error {
	path := a.absolute(request.Path)
	owner, err := a.ownerOf(request)
	if err != nil {
		return err
	}
	stat := os.Stat
	switch request.Transfer {
	case guest.StatFile, guest.ListDir, guest.ReadFile, guest.ReadRange, guest.ReadTree:
		return read(request, path, sink)
	case guest.Remove:
		return remove(path, request.Recursive)
	case guest.MakeDir:
		err = makeDirs(path, cmp.Or(fs.FileMode(request.Mode), 0o755), owner)
	case guest.Move:
		err = move(path, a.absolute(request.To), owner)
		path, stat = a.absolute(request.To), os.Lstat
	default:
		return guest.OldInit(fmt.Sprintf("make the call %q", request.Transfer))
	}
	if err != nil {
		return err
	}
	info, err := stat(path)
	if err != nil {
		return explainMissing(path, err)
	}
	return describe(path, info, sink)
}

func (a *agent) ownerOf(request guest.FileRequest) (tree.Owner, error) {
	if request.Owner == "" {
		return a.appOwner, nil
	}
	found, err := lookUpUser(request.Owner)
	if err != nil {
		return tree.Owner{}, fmt.Errorf("user %s: %v; name one that the image has, or give its number", request.Owner, err)
	}
	return tree.Owner{UID: found.Uid, GID: found.Gid}, nil
}

func describe(path string, info fs.FileInfo, sink tree.Sink) error {
	entry, _ := tree.Describe(path, tree.TopName(path), info) // a link that cannot be read is still described
	return sink(entry, nil)
}

func explainMissing(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return &guest.Failure{Missing: guest.MissingPath, Message: "the MicroVM has no file or directory " + path}
	}
	return err
}

// absolute starts from the app's directory. It cleans nothing, since a last "/" or "/." has a meaning.
func (a *agent) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return strings.TrimSuffix(a.appSettings.WorkingDir, "/") + "/" + path
}

func read(request guest.FileRequest, path string, sink tree.Sink) error {
	transfer, stat := request.Transfer, os.Stat
	if transfer == guest.ReadTree {
		stat = os.Lstat
	}
	info, err := stat(path)
	if err != nil {
		return explainMissing(path, err)
	}
	switch {
	case transfer == guest.ReadTree && info.Mode().IsRegular() && info.Size() == 0:
		return readSizeless(path, info, guest.Range{Length: -1}, sink)
	case transfer == guest.ReadTree:
		excluded, err := exclude.New(request.Exclude)
		if err != nil {
			return err
		}
		return tree.WalkExcept(path, tree.TopName(path), excluded)(sink)
	case transfer == guest.ListDir && info.IsDir():
		return tree.List(path)(sink)
	case transfer == guest.ListDir, transfer == guest.StatFile:
		return describe(path, info, sink)
	case info.IsDir():
		return fmt.Errorf("%s is a directory, not a file", path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a device, a socket or a pipe, not a file", path)
	case transfer == guest.ReadRange && info.Size() <= int64(os.Getpagesize()): // which is what each file in /sys claims
		return readSizeless(path, info, request.Range, sink)
	}
	content, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	if transfer == guest.ReadRange {
		return sendRange(path, info, content, info.Size(), request.Range, sink)
	}
	// The size of a file in /proc says nothing.
	return sink(tree.Entry{Name: info.Name(), Kind: tree.File, Mode: info.Mode(), Size: -1, ModTime: info.ModTime()}, content)
}

func sendRange(path string, info fs.FileInfo, content io.ReaderAt, size int64, part guest.Range, sink tree.Sink) error {
	offset, length := part.Within(size)
	return sink(tree.Entry{Name: tree.TopName(path), Kind: tree.File, Mode: info.Mode(), Size: size, ModTime: info.ModTime()}, io.NewSectionReader(content, offset, length))
}

// readSizeless measures a file that seems empty, as those in /proc do, since an archive or a range needs its size first.
func readSizeless(path string, info fs.FileInfo, part guest.Range, sink tree.Sink) error {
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
	return sendRange(path, info, bytes.NewReader(content), int64(len(content)), part, sink)
}

func (a *agent) receiveFiles(request guest.FileRequest, source tree.Source) error {
	path := a.absolute(request.Path)
	owner, err := a.ownerOf(request)
	if err != nil {
		return err
	}
	if request.Transfer == guest.WriteFile {
		return writeFile(path, owner, request.Owner == "", source)
	}
	excluded, err := exclude.New(request.Exclude)
	if err != nil {
		return err
	}
	if err := makeDirs(path, 0o755, owner); err != nil {
		return err
	}
	return tree.Options{Owner: &owner, Top: request.Top, Exclude: excluded, Retype: true, Delete: request.Delete}.Unpack(path, source)
}

// writeFile keeps the mode of a file that it replaces, unless it is given one.
func writeFile(path string, owner tree.Owner, keepOwner bool, source tree.Source) error {
	dir, name := filepath.Split(path)
	if name == "" || name == "." || name == ".." {
		return fmt.Errorf("%s names a directory; add the file's name", path)
	}
	if err := makeDirs(dir, 0o755, owner); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		mode = info.Mode().Perm()
		if stat := info.Sys().(*syscall.Stat_t); keepOwner {
			owner = tree.Owner{UID: int(stat.Uid), GID: int(stat.Gid)}
		}
	}
	return tree.Unpack(dir, &owner, func(sink tree.Sink) error {
		return source(func(entry tree.Entry, content io.Reader) error {
			entry.Name, entry.Mode = name, cmp.Or(entry.Mode, mode)
			return sink(entry, content)
		})
	})
}
