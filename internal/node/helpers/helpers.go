// Package helpers finds the helper programs that come with sandpit.
//
// `go install` cannot install them all: it cannot patch gVisor for sandpit-runsc, and on other systems it builds no Linux
// program. A user who installed that way has Go, so the helpers are built once from source that sandpit embeds.
package helpers

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/gvisorpatch"
)

const (
	Runsc = "sandpit-runsc"
	Guest = "sandpit-guest"
	// OnAWS runs in MicroVMs there, so its files have their processor added, as in sandpit-helper-arm64.
	OnAWS = "sandpit-helper"
)

// ForAWS returns the helper for a MicroVM's processor, which is arm64 or amd64.
func ForAWS(processor string) ([]byte, error) {
	path, err := Find(OnAWS + "-" + processor)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// Find returns the absolute path of a helper, which is beside this program or on
// PATH. Failing that it builds one into the user's cache, and says so on stderr.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", fmt.Errorf("finding sandpit's own program: %w", err)
	}
	path := filepath.Join(filepath.Dir(self), name)
	if _, err = os.Stat(path); err != nil {
		path, err = exec.LookPath(name)
	}
	var problem string
	switch {
	case err != nil:
		problem = fmt.Sprintf("%s is neither in %s nor on PATH", name, filepath.Dir(self))
	case name == Runsc && isPlaceholder(path):
		problem = path + " was built without sandpit's changes to gVisor, and cannot run guests"
	default:
		return path, nil
	}
	if path, err = cachedBuild(name, problem); err != nil {
		return "", fmt.Errorf("%s, and building it failed: %w\n"+
			"Install all of sandpit's programs, from a package or with `make install` in a clone", problem, err)
	}
	return path, nil
}

// isPlaceholder reports whether path is the sandpit-runsc of a plain `go build`.
func isPlaceholder(path string) bool {
	built, err := buildinfo.ReadFile(path)
	return err == nil && !slices.ContainsFunc(built.Settings, func(setting debug.BuildSetting) bool {
		return setting.Key == "-tags" && strings.Contains(setting.Value, gvisorpatch.Tag)
	})
}
