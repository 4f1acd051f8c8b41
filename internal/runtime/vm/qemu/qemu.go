//go:build linux

// Package qemu is all that the vm runtime knows of QEMU: it starts, pauses and
// saves a machine with two disks and one link. It knows nothing of what runs inside.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const kvmDevice = "/dev/kvm"

// ErrNone says that QEMU is not installed, or is of no use on this processor.
var ErrNone = errors.New("the vm runtime needs an x86-64 machine with QEMU, as qemu-system-x86_64 on the PATH\nInstall it, such as with: sudo apt install qemu-system-x86")

// Program is an installed QEMU.
type Program struct {
	Path    string
	Version string
}

// Find looks on the PATH.
func Find(ctx context.Context) (Program, error) {
	path, err := exec.LookPath("qemu-system-x86_64")
	if err != nil || runtime.GOARCH != "amd64" {
		return Program{}, ErrNone
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return Program{}, err
	}
	banner, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return Program{}, fmt.Errorf("running %s: %w", path, err)
	}
	p := Program{Path: path}
	if _, err := fmt.Sscanf(string(banner), "QEMU emulator version %s", &p.Version); err != nil {
		return p, fmt.Errorf("%s is not QEMU", path)
	}
	return p, nil
}

// Series is the part of the version within which a saved machine can be restored.
func (p Program) Series() string {
	parts := strings.Split(p.Version, ".")
	return strings.Join(parts[:min(2, len(parts))], ".")
}

// visiblePaths lists what QEMU sees of the host: installed programs, and no data.
func (p Program) visiblePaths(kvm bool) []string {
	paths := []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/null", "/dev/urandom"}
	if prefix := filepath.Dir(filepath.Dir(p.Path)); !strings.HasPrefix(p.Path, "/usr/") {
		for _, part := range []string{p.Path, filepath.Join(prefix, "lib"), filepath.Join(prefix, "share", "qemu")} {
			if !slices.Contains(paths, part) {
				paths = append(paths, part)
			}
		}
	}
	if kvm {
		paths = append(paths, kvmDevice)
	}
	return paths
}

// kvmGroup returns the group that may use KVM, or zero.
func kvmGroup() int {
	if info, err := os.Stat(kvmDevice); err == nil {
		return int(info.Sys().(*syscall.Stat_t).Gid)
	}
	return 0
}

// KVMAccess describes who may use KVM. A trial's outcome holds only while this stays the same.
func KVMAccess() (string, error) {
	device, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer device.Close()
	info, err := device.Stat()
	if err != nil {
		return "", err
	}
	return fmt.Sprint(info.Mode(), kvmGroup()), nil
}
