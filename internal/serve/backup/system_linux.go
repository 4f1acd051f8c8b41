package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

var errUnsupported error

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

func extentsOf(file *os.File) (extents []extent, err error) {
	err = fsutil.Extents(file, func(offset, length int64) error {
		extents = append(extents, extent{offset, length})
		return nil
	})
	return extents, err
}

// checkSnapshot fails if a file is missing or has the wrong size. Checksums are skipped, since reading every file twice is
// slow.
func checkSnapshot(dir string) error {
	m, err := manifest.Read[struct{}](dir)
	if err != nil {
		return err
	}
	for name, want := range m.Files {
		info, err := os.Stat(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its snapshot lacks %s", name)
		}
		if err != nil {
			return err
		}
		if info.Size() != want.Bytes {
			return fmt.Errorf("its snapshot's %s has %d bytes, and should have %d", name, info.Size(), want.Bytes)
		}
	}
	return nil
}

// tryLock takes an exclusive lock, which lasts until the file is closed.
func tryLock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return state.ErrLocked
	}
	return err
}

func isRoots(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Uid == 0 }

// giveToOwner calls chown with the owner of dir, if this process is root and the owner is not.
func giveToOwner(dir string, chown func(uid, gid int) error) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if os.Geteuid() != 0 || isRoots(info) {
		return nil
	}
	return chown(int(stat.Uid), int(stat.Gid))
}

// shortAddress names a socket through its open directory, since an address holds only 108 bytes.
func shortAddress(dir *os.File, socket string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket))}
}

func listen(socket string) (net.Listener, error) {
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := net.ListenUnix("unix", shortAddress(dir, socket))
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // by then its address names another directory
	if err := os.Chmod(socket, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func dial(socket string) (net.Conn, error) {
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := net.DialUnix("unix", nil, shortAddress(dir, socket))
	if err != nil {
		return nil, errors.Unwrap(err) // the address would mean nothing to the user
	}
	return conn, nil
}
