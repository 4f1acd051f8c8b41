//go:build linux

// Package machine does for a virtual machine what gVisor or Docker does for other guests: it
// sets up the root, the network and the limits. It runs in the init.
package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	newRoot    = "/image"
	openFiles  = 65536
	restricted = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		_ = os.MkdirAll(m.target, 0o755) // if this fails, so does the mount
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// Boot leaves the initramfs for the image, and returns the group in which to start processes.
func Boot(m guest.Machine) (*Group, error) {
	if err := loadModules(guest.BootModules); err != nil {
		return nil, err
	}
	if m.AllCapabilities {
		if err := loadModules(guest.PrivilegedModules); err != nil {
			return nil, err
		}
	}
	if err := enterImage(); err != nil {
		return nil, err
	}
	group, err := newGroup(m.MaxTasks)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		unix.Sethostname([]byte("localhost")),
		syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}),
		setSysctl("vm/overcommit_memory", "1"), // as in a container: using too much is fatal, and asking for it is not
		joinNetwork(m))
	switch {
	case err != nil:
	case m.AllCapabilities:
		err = AllowNestedProc()
	default:
		err = lockDown()
	}
	return group, err
}

// AllowNestedProc mounts a second /proc. A user namespace, such as bubblewrap's, may mount
// its own only while one is in full view, and the init covers parts of the first.
// An empty directory goes over it, which that rule allows, so that programs such as find do not walk it.
func AllowNestedProc() error {
	return mountAll(mount{"proc", "/dev/.proc/whole", "proc", restricted, ""}, mount{"empty", "/dev/.proc", "tmpfs", restricted | unix.MS_RDONLY, "mode=555"})
}

func loadModules(dir string) error {
	paths, _ := filepath.Glob(filepath.Join("/", dir, "*"))
	for _, path := range paths {
		module, err := os.Open(path)
		if err != nil {
			return err
		}
		// ENODEV: it is for another processor.
		if err := unix.FinitModule(int(module.Fd()), "", 0); err != nil && err != unix.ENODEV {
			return fmt.Errorf("loading the module %s: %w", filepath.Base(path), err)
		}
		module.Close()
	}
	return nil
}

func enterImage() error {
	if err := mountAll(mount{"dev", "/dev", "devtmpfs", 0, ""}, mount{"sys", "/sys", "sysfs", 0, ""}); err != nil {
		return err
	}
	image, layer := "/dev/vda", "/dev/vdb"
	if readOnly, _ := os.ReadFile("/sys/block/vdb/ro"); strings.HasPrefix(string(readOnly), "1") {
		image, layer = layer, image
	}
	if err := mountAll(mount{image, "/lower", "erofs", unix.MS_RDONLY, ""}, mount{layer, "/layer", "ext4", 0, "noinit_itable"}); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir("/layer/upper", 0o755), os.Mkdir("/layer/work", 0o700),
		os.RemoveAll("/"+guest.BootModules), os.RemoveAll("/"+guest.PrivilegedModules)); err != nil {
		return err
	}
	if err := mountAll(mount{"overlay", newRoot, "overlay", 0, "lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work,redirect_dir=on,xino=on"}); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(newRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering the image: %w", err)
	}
	err := mountAll(
		mount{"proc", "/proc", "proc", restricted, ""},
		mount{"sysfs", "/sys", "sysfs", restricted, ""},
		mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"})
	// As under Docker. At its usual size, it and /dev/shm could take all memory, and the kernel would panic.
	err = errors.Join(err, unix.Mount("", "/dev", "", unix.MS_REMOUNT|unix.MS_NOSUID, "size=64m"))
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd/"+strconv.Itoa(fd), "/dev/"+name))
	}
	return errors.Join(err, os.Symlink("/proc/self/fd", "/dev/fd"))
}

// lockDown takes away what would give root, or any user, the capabilities that the app was not granted.
func lockDown() error {
	err := errors.Join(setSysctl("user/max_user_namespaces", "0"), setSysctl("kernel/modules_disabled", "1"))
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/sys", cgroups} {
		if _, statErr := os.Stat(path); statErr != nil {
			continue
		}
		if strings.HasPrefix(path, "/proc/") {
			err = errors.Join(err, unix.Mount(path, path, "", unix.MS_BIND, ""))
		}
		err = errors.Join(err, unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|restricted, ""))
	}
	return err
}

func setSysctl(name, value string) error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }
