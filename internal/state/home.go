// Package state lays out sandpit's state directory, which any number of
// processes use at once.
//
//	format         the layout's version
//	builder/       BuildKit's cache
//	snapshots/     the latest image and snapshot of each sandbox, within a budget
//	workspaces/    the named MicroVMs and saves of `sandpit dev`
//	serve/         the records, images and snapshots of `sandpit serve`
//	keys/          the access keys of `sandpit serve`
//	damaged/       files that were found damaged, within a budget
//	egress-ca.key  the key of the authority that guests with egress secrets trust
//	logs.db        the output of builds and MicroVMs
//	sessions/      a directory for each process that runs guests
//	trust/         the edits of roles' trust policies that have yet to be undone
package state

import (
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
	dir, err := Locate()
	if err == nil {
		_, err = ReadBudgets() // a mistake is better found now than after a build
	}
	if err != nil {
		return "", err
	}
	// Private, since snapshots hold the apps' memory.
	if err = os.MkdirAll(string(dir), 0o700); err == nil {
		err = dir.ensureFormat()
	}
	if err != nil {
		return "", fmt.Errorf("cannot use the state directory %s: %w\nSet SANDPIT_HOME to use another", dir, err)
	}
	return dir, nil
}

// Locate returns the directory that [Open] would, but neither creates nor checks it.
func Locate() (Home, error) {
	if dir := os.Getenv("SANDPIT_HOME"); dir != "" {
		dir, err := filepath.Abs(dir)
		return Home(dir), err
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return Home(filepath.Join(dir, "sandpit")), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no place for sandpit's state: %w\nSet SANDPIT_HOME to a directory", err)
	}
	return Home(filepath.Join(home, ".local", "state", "sandpit")), nil
}

var errNewer = errors.New("a newer sandpit wrote it")

func (h Home) formatFile() string { return filepath.Join(string(h), "format") }

// CheckFormat fails unless this release can use the directory's layout. It changes nothing.
// If there is no format file, the error matches [fs.ErrNotExist].
func (h Home) CheckFormat() error {
	text, err := ReadFile(h.formatFile())
	switch found, parseErr := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil:
		return err
	case found > Format:
		return fmt.Errorf("%w, in format %d, and this one reads up to %d\nUpgrade sandpit", errNewer, found, Format)
	case parseErr != nil:
		return fmt.Errorf("its file \"format\" is not sandpit's; it should hold the number %d", Format)
	}
	return nil
}

// ensureFormat writes the format file if it is missing, and replaces a damaged one in a directory that sandpit has used.
func (h Home) ensureFormat() error {
	path, err := h.formatFile(), h.CheckFormat()
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case err == nil || errors.Is(err, errNewer):
		return err
	case h.hasBeenUsed():
		// The databases have formats of their own, so a failure to write this file, as on a full disk, is harmless.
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
	return err
}

// hasBeenUsed reports whether sandpit has used the directory. If not, its files may be the user's own.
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

// Checked is the file in which jobs' engines remember the checksums of large files.
func (h Home) Checked() string { return filepath.Join(string(h), "checked.json") }

// E2BKey is the file of the key that `dev` takes from E2B's SDKs.
func (h Home) E2BKey() string { return filepath.Join(string(h), "e2b-dev.key") }

// Snapshots is the directory of `dev`'s cache of images.
func (h Home) Snapshots() string { return filepath.Join(string(h), "snapshots") }

// Workspaces is the directory of what `dev` keeps of each project.
func (h Home) Workspaces() string { return filepath.Join(string(h), "workspaces") }

// Server is the directory of `sandpit serve` under one runtime. No runtime can use another's images.
func (h Home) Server(runtime string) string { return filepath.Join(string(h), "serve", runtime) }

// Logs is the file of the log store.
func (h Home) Logs() string { return filepath.Join(string(h), "logs.db") }

// TrustEdits is the directory in which edits of trust policies are written down.
func (h Home) TrustEdits() string { return filepath.Join(string(h), "trust") }
