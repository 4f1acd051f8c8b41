// Package linux finds a distribution's Linux kernel, and makes of it what a virtual machine boots.
package linux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Variable names a kernel to use in place of any that would be found.
const Variable = "SANDPIT_VM_KERNEL"

const advice = "On Debian or Ubuntu, fetch one with `make vm-kernel` in sandpit's checkout; or set " + Variable + " to a vmlinuz file"

// ErrNone says that no kernel was named or found.
var ErrNone = errors.New("the vm runtime needs a Linux kernel with its modules, and found none that this user may read\n" + advice)

// Kernel is an x86-64 bzImage with its modules.
type Kernel struct {
	Path string
	// Release is what `uname -r` prints.
	Release string
	// Build tells it from other builds of the release.
	Build   string
	modules string
}

// Find returns the kernel that is named in [Variable], or else the one that
// `make vm-kernel` has fetched, or else the newest of this machine's own.
func Find() (Kernel, error) {
	if path := os.Getenv(Variable); path != "" {
		k, err := Open(path)
		if err != nil {
			return k, fmt.Errorf("%s: %w\n%s", Variable, err, advice)
		}
		return k, nil
	}
	for _, root := range []string{fetchedDir(), "/"} {
		paths, _ := filepath.Glob(filepath.Join(root, "boot", "vmlinuz-*"))
		slices.SortFunc(paths, newestFirst)
		for _, path := range paths {
			if k, err := Open(path); err == nil {
				return k, nil
			}
		}
	}
	return Kernel{}, ErrNone
}

// fetchedDir is where tools/vm-kernel unpacks.
func fetchedDir() string {
	data := os.Getenv("XDG_DATA_HOME")
	if home, _ := os.UserHomeDir(); data == "" {
		data = filepath.Join("/", home, ".local", "share")
	}
	return filepath.Join(data, "sandpit", "kernel")
}

func newestFirst(a, b string) int {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA != nil || errB != nil {
		return 0
	}
	return infoB.ModTime().Compare(infoA.ModTime())
}

// These are offsets into a bzImage: https://docs.kernel.org/arch/x86/boot.html.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	versionAt       = 0x20e
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	sectorBytes     = 512
	headerBytes     = 128 << 10 // more than the offsets above can reach
)

// Open looks for the modules as an installed or unpacked package has them: in ../lib/modules/RELEASE.
func Open(path string) (Kernel, error) {
	file, err := os.Open(path)
	if err != nil {
		return Kernel{}, err
	}
	defer file.Close()
	header := make([]byte, headerBytes)
	if _, err := io.ReadFull(file, header); err != nil || !bytes.HasPrefix(header[magicAt:], []byte("HdrS")) {
		return Kernel{}, fmt.Errorf("%s is not a Linux kernel for x86-64", path)
	}
	version, _, _ := bytes.Cut(header[sectorBytes+int(binary.LittleEndian.Uint16(header[versionAt:])):], []byte{0})
	k := Kernel{Path: path}
	k.Release, k.Build, _ = strings.Cut(string(version), " ")
	for _, lib := range []string{"usr/lib", "lib"} {
		k.modules = filepath.Join(filepath.Dir(path), "..", lib, "modules", k.Release)
		if _, err = os.Stat(filepath.Join(k.modules, builtinList)); err == nil {
			return k, nil
		}
	}
	return Kernel{}, fmt.Errorf("the kernel's modules are not in %s", k.modules)
}
