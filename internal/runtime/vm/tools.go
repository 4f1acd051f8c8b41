//go:build linux

package vm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/vm/linux"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
)

var errNoMkfs = errors.New("the vm runtime needs mkfs.ext4\nInstall it, such as with: sudo apt install e2fsprogs")

// Tools are what machines are made with. Several runtimes may share them.
type Tools struct {
	Monitor qemu.Program
	Kernel  linux.Kernel
	mkfs    string
	init    *os.File // held open, so that a rebuild of sandpit cannot change it while we run
	// id is a hash of the kernel's version and the init.
	id string

	mu sync.Mutex
	// These are made for the first boot. A restore needs neither.
	image, initramfs *os.File
	initProgram      []byte
}

// FindTools takes the path of sandpit-guest. The last line of an error says how to get what is missing.
func FindTools(ctx context.Context, init string) (t *Tools, err error) {
	t = &Tools{}
	if t.Monitor, err = qemu.Find(ctx); err != nil {
		return nil, err
	}
	if t.Kernel, err = linux.Find(); err != nil {
		return nil, err
	}
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if t.mkfs, err = exec.LookPath(name); err == nil {
			break
		}
	}
	if err != nil {
		return nil, errNoMkfs
	}
	if err := process.CheckExecutable(init); err != nil {
		return nil, err
	}
	if t.initProgram, err = os.ReadFile(init); err != nil {
		return nil, err
	}
	hash := sha256.Sum256(append([]byte(t.Kernel.Release+t.Kernel.Build), t.initProgram...))
	t.id = fmt.Sprintf("%x", hash[:12])
	t.init, err = os.Open(init)
	return t, err
}

// Close frees the tools. Machines made with them run on.
func (t *Tools) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.image.Close()
	t.initramfs.Close()
	return t.init.Close()
}

// bootFiles returns files that take their space in dir's file system until Close.
func (t *Tools) bootFiles(dir string) (image, initramfs *os.File, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.image != nil {
		return t.image, t.initramfs, nil
	}
	var files process.Files
	store := func(content []byte, err error) *os.File {
		file := files.Add(process.UnnamedFile(dir))
		if err == nil && files.Err == nil {
			_, err = file.Write(content)
		}
		files.Err = errors.Join(files.Err, err)
		return file
	}
	image, initramfs = store(t.Kernel.Image()), store(t.Kernel.Initramfs(t.initProgram))
	if files.Err != nil {
		files.Close()
		return nil, nil, files.Err
	}
	t.image, t.initramfs, t.initProgram = image, initramfs, nil
	return image, initramfs, nil
}

// formatLayer makes a file an empty, sparse file system. It has no journal, since it is never mounted twice.
func (t *Tools) formatLayer(ctx context.Context, layer *os.File, gibibytes int) error {
	if err := layer.Truncate(int64(gibibytes) << 30); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, t.mkfs, "-q", "-F", "-m", "0", "-b", "4096", "-O", "^has_journal,^resize_inode,sparse_super2",
		"-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", layer.Name()).CombinedOutput()
	if err != nil {
		return fmt.Errorf("making the guest's disk: %w: %s", err, output)
	}
	return nil
}
