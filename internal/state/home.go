// Package state lays out sandpit's state directory, which any number of
// processes use at once.
//
//	format         the layout's version
//	builder/       BuildKit's cache
//	snapshots/     the latest image and snapshot of each sandbox, within a budget
//	serve/         the records, images and snapshots of `sandpit serve`
//	keys/          the access keys of `sandpit serve`
//	damaged/       files that were found damaged, within a budget
//	egress-ca.key  the key of the authority that guests with egress secrets trust
//	logs.db        the output of builds and MicroVMs
//	sessions/      a directory for each process that runs guests
//	trust/         the edits of roles' trust policies that have yet to be undone
package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Format is the newest layout that this release can use. It must grow when an earlier release could no longer use the directory.
const Format = 1

// Home is the state directory, as an absolute path.
type Home string

// Open returns $SANDPIT_HOME, or else the user's XDG state directory, and creates it if need be.
func Open() (Home, error) {
	dir, err := locate()
	if err == nil {
		_, err = ReadBudgets() // a mistake is better found now than after a build
	}
	if err != nil {
		return "", err
	}
	// Private, since snapshots hold the apps' memory.
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = Home(dir).checkFormat()
	}
	if err != nil {
		return "", fmt.Errorf("cannot use the state directory %s: %w\nSet SANDPIT_HOME to use another", dir, err)
	}
	return Home(dir), nil
}

// Locate returns the directory that [Open] would, but neither makes nor checks it.
func Locate() (Home, error) {
	dir, err := locate()
	return Home(dir), err
}

func locate() (string, error) {
	if dir := os.Getenv("SANDPIT_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sandpit"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no place for sandpit's state: %w\nSet SANDPIT_HOME to a directory", err)
	}
	return filepath.Join(home, ".local", "state", "sandpit"), nil
}

func (h Home) checkFormat() error {
	path := filepath.Join(string(h), "format")
	text, err := ReadFile(path)
	found, parseErr := strconv.Atoi(strings.TrimSpace(string(text)))
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case found > Format:
		return fmt.Errorf("a newer sandpit wrote it, in format %d, and this one reads up to %d; upgrade sandpit", found, Format)
	case parseErr == nil:
		return nil
	case h.hasBeenUsed():
		// The databases have formats of their own, so the file can be done without, as on a full disk.
		if !missing {
			_, err = h.SetAside(path)
		}
		if missing || err == nil {
			_ = WriteFile(path, fmt.Appendln(nil, Format))
		}
		return nil
	case missing:
		return WriteFile(path, fmt.Appendln(nil, Format))
	}
	return cmp.Or(err, fmt.Errorf("its file %q is not sandpit's", filepath.Base(path)))
}

// hasBeenUsed tells a state directory from one of the user's own.
func (h Home) hasBeenUsed() bool {
	return slices.ContainsFunc([]string{h.sessions() + ".lock", h.Logs() + ".lock", h.Server("gvisor"), h.Server("vm")}, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}

// Builder is the directory of the build cache.
func (h Home) Builder() string { return filepath.Join(string(h), "builder") }

// KVMTrial is the file that remembers whether KVM works.
func (h Home) KVMTrial() string { return filepath.Join(string(h), "kvm-trial.json") }

// Snapshots is the directory of `dev`'s cache of images.
func (h Home) Snapshots() string { return filepath.Join(string(h), "snapshots") }

// Server is the directory of `sandpit serve` under one runtime. No runtime can use another's images.
func (h Home) Server(runtime string) string { return filepath.Join(string(h), "serve", runtime) }

// Logs is the file of the log store.
func (h Home) Logs() string { return filepath.Join(string(h), "logs.db") }

// TrustEdits is the directory in which edits of trust policies are written down.
func (h Home) TrustEdits() string { return filepath.Join(string(h), "trust") }
