//go:build linux

package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Files gathers files to close together, and the errors from opening them.
type Files struct {
	files []*os.File
	Err   error
}

// Add returns file.
func (f *Files) Add(file *os.File, err error) *os.File {
	f.Err = errors.Join(f.Err, err)
	if file != nil {
		f.files = append(f.files, file)
	}
	return file
}

func (f *Files) Close() {
	for _, file := range f.files {
		file.Close()
	}
}

// SocketPair returns two connected Unix sockets of a type such as SOCK_STREAM.
func SocketPair(kind int) (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// UnnamedFile makes a file in dir whose space is freed when its last holder ends, however that happens.
func UnnamedFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "unnamed-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
