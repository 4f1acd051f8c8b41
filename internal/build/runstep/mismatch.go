//go:build linux

package runstep

import (
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/processor"
)

// maxCandidates bounds the files that a step can have us look at.
const maxCandidates = 10

// execFormatError matches how gVisor, Go, Python and the shells name a program that could not be
// executed. BusyBox's shell, and an old dash, go on to read it as a script.
var execFormatError = regexp.MustCompile(`(?i)([^\s:"']+)['"]?: (?:cannot execute binary file|exec format error|(?:line )?\d+: (?:syntax error|.?ELF))` +
	`|exec format error: '([^']+)'`)

// findMismatch looks in a step's root for a program for another processor, among those that it failed to start.
func findMismatch(spec *specs.Spec, failure *Failure) string {
	open := func(name string) (*os.File, error) {
		inRoot, err := hostPath(spec, name) // none of the step's processes is left to change it
		if err != nil {
			return nil, err
		}
		if info, err := os.Lstat(inRoot); err != nil || !info.Mode().IsRegular() {
			return nil, os.ErrInvalid
		}
		return os.OpenFile(inRoot, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	}
	for _, match := range execFormatError.FindAllStringSubmatch(failure.Error()+"\n"+failure.Output, maxCandidates) {
		for _, program := range candidates(match[1]+match[2], spec.Process.Env) {
			if mismatch := processor.Mismatch(program, open); mismatch != "" {
				return mismatch
			}
		}
	}
	return ""
}

// candidates returns where a command may have been found.
func candidates(command string, env []string) (paths []string) {
	if strings.Contains(command, "/") {
		return []string{command}
	}
	for _, variable := range env {
		if dirs, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			for dir := range strings.SplitSeq(dirs, ":") {
				paths = append(paths, path.Join(dir, command))
			}
		}
	}
	return paths
}
