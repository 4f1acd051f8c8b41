//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// maxAttributeBytes bounds the extended attributes that are reported for one file.
const maxAttributeBytes = 8 << 10

// answerUser is answer for a request with [guest.FileRequest.FromHome].
func (a *agent) answerUser(request guest.FileRequest, sink tree.Sink) error {
	l, err := a.loginOf(request.Owner)
	if err != nil {
		return err
	}
	path := l.absolute(request.Path)
	switch request.Transfer {
	case guest.ReadRange:
		return read(request, path, sink)
	case guest.ListDir:
		if info, err := os.Stat(path); err != nil {
			return explainMissing(path, err)
		} else if !info.IsDir() {
			return fmt.Errorf("%s is not a directory", path)
		}
		return readNames().list(path, request.Depth, sink)
	case guest.Remove:
		if path == "/" {
			return errors.New("/ cannot be removed; name what is in it")
		}
		return os.RemoveAll(path)
	case guest.MakeDir:
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return nil
		}
		err = makeDirs(path, 0o755, l.Owner)
	case guest.Move:
		err = move(path, l.absolute(request.To), l.Owner)
		path = l.absolute(request.To)
	case guest.StatFile:
	default:
		return guest.OldInit(fmt.Sprintf("make the call %q", request.Transfer))
	}
	if err != nil {
		return err
	}
	entry, err := readNames().inspect(path)
	if err != nil {
		return explainMissing(path, err)
	}
	return sink(entry, nil)
}

func (a *agent) watchFromHome(host io.Writer, hungUp <-chan struct{}, request guest.FileRequest) error {
	l, err := a.loginOf(request.Owner)
	if err != nil {
		return err
	}
	return serveWatch(host, hungUp, l.absolute(request.Path), request)
}

// list goes depth first, follows no link, and skips what is removed meanwhile.
func (n names) list(dir string, depth int, sink tree.Sink) error {
	children, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, child := range children {
		entry, err := n.inspect(filepath.Join(dir, child.Name()))
		if err != nil {
			continue
		}
		if err = sink(entry, nil); err == nil && depth > 1 && child.IsDir() {
			err = n.list(entry.Name, depth-1, sink)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n names) inspect(path string) (tree.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return tree.Entry{}, err
	}
	entry, _ := tree.Describe(path, path, info) // a link that cannot be read is still described
	if entry.Kind == tree.Symlink {
		if final, err := filepath.EvalSymlinks(path); err == nil {
			entry.Target = final
		}
		if info, err := os.Stat(path); err == nil {
			target, _ := tree.Describe(path, path, info)
			entry.Kind, entry.Mode = target.Kind, target.Mode
		}
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry.Size = info.Size()
	entry.Details = &guest.FileDetails{
		Owner: n.user(int(stat.Uid)), Group: n.group(int(stat.Gid)), Mode: info.Mode(), ModifiedAt: info.ModTime(), Attributes: attributesOf(path),
	}
	return entry, nil
}

// attributesOf leaves out those that cannot be read, or do not fit.
func attributesOf(path string) map[string]string {
	if size, err := unix.Listxattr(path, nil); err != nil || size == 0 {
		return nil
	}
	attributes, buffer := map[string]string{}, make([]byte, maxAttributeBytes)
	size, _ := unix.Listxattr(path, buffer)
	listed := string(buffer[:max(size, 0)])
	buffer = buffer[len(listed):]
	for name := range strings.SplitSeq(listed, "\x00") {
		key, ours := strings.CutPrefix(name, guest.AttributePrefix)
		if !ours || len(buffer) == 0 {
			continue
		}
		if size, err := unix.Getxattr(path, name, buffer); err == nil {
			attributes[key], buffer = string(buffer[:size]), buffer[size:]
		}
	}
	return attributes
}

// overwrite writes the one file that is sent in place, so that its links, and the programs that have it open, see the new content.
func (a *agent) overwrite(request guest.FileRequest, source tree.Source) error {
	l, err := a.loginOf(request.Owner)
	if err != nil {
		return err
	}
	path := l.absolute(request.Path)
	switch info, err := os.Stat(path); {
	case err != nil:
	case info.IsDir():
		return fmt.Errorf("%s is a directory; add the file's name", path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a device, a socket or a pipe, not a file", path)
	}
	if err := makeDirs(filepath.Dir(path), 0o755, l.Owner); err != nil {
		return err
	}
	return source(func(_ tree.Entry, content io.Reader) error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NONBLOCK, 0o644)
		if err != nil {
			return err
		}
		if err = file.Chown(l.UID, l.GID); err == nil {
			_, err = io.Copy(struct{ io.Writer }{file}, content)
		}
		return cmp.Or(err, file.Close(), replaceAttributes(path, request.Attributes))
	})
}

// replaceAttributes also removes those of an earlier write.
func replaceAttributes(path string, attributes map[string]string) error {
	for name := range attributesOf(path) {
		if _, kept := attributes[name]; !kept {
			if err := unix.Removexattr(path, guest.AttributePrefix+name); err != nil {
				return fmt.Errorf("removing the attribute %s of %s: %w", name, path, err)
			}
		}
	}
	for name, value := range attributes {
		if err := unix.Setxattr(path, guest.AttributePrefix+name, []byte(value), 0); err != nil {
			return fmt.Errorf("setting the attribute %s of %s: %w", name, path, err)
		}
	}
	return nil
}
