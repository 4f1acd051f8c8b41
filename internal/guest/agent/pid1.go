//go:build linux

package agent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest/tree"
)

// Under Docker the app is PID 1, and images count on that. Here the init is PID 1, and the app may
// not open these files of it. So the app's versions are mounted over them.
const (
	pid1Descriptors = "/proc/1/fd"
	pid1Environment = "/proc/1/environ"
)

// outputPipes makes the app's standard output and error. Their owner may open them
// again as /dev/stdout, as nginx does, or as /proc/1/fd/1, as cron's jobs do.
func outputPipes(p *program, owner tree.Owner) (pipes [2]pipe, err error) {
	// The init may not mount in a Docker container.
	covered := unix.Mount("pid1", pid1Descriptors, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=755,size=4m") == nil
	if covered {
		if err := coverEnvironment(p.Env, owner); err != nil {
			return pipes, err
		}
	}
	for i := range pipes {
		if covered {
			pipes[i], err = namedPipe(filepath.Join(pid1Descriptors, strconv.Itoa(1+i)))
		} else {
			pipes[i], err = anonymousPipe()
		}
		if err == nil {
			err = pipes[i].writer.Chown(owner.UID, owner.GID)
		}
		if err != nil {
			return pipes, err
		}
	}
	return pipes, nil
}

func coverEnvironment(env []string, owner tree.Owner) error {
	file := filepath.Join(pid1Descriptors, "environ")
	return errors.Join(
		os.WriteFile(file, []byte(strings.Join(env, "\x00")+"\x00"), 0o400),
		os.Chown(file, owner.UID, owner.GID),
		unix.Mount(file, pid1Environment, "", unix.MS_BIND, ""),
		os.Remove(file))
}

// A pipe's reader never blocks, and its writer does.
type pipe struct {
	reader int
	writer *os.File
}

func anonymousPipe() (pipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return pipe{}, err
	}
	return pipe{fds[0], os.NewFile(uintptr(fds[1]), "app output")}, unix.SetNonblock(fds[0], true)
}

func namedPipe(path string) (pipe, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return pipe{}, err
	}
	// The reader is opened for writing too, so that it sees no hang-up when the last writer closes.
	reader, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return pipe{}, err
	}
	writer, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	return pipe{reader, os.NewFile(uintptr(writer), "app output")}, err
}

// configureTini has tini adopt orphans as it does when it is PID 1, instead of warning that it cannot.
// An entry script may start it, so it is enough that the image has it. Other images get no variable that AWS lacks.
func configureTini(p *program) {
	isTini := func(word string) bool { return strings.HasPrefix(filepath.Base(word), "tini") }
	found := slices.ContainsFunc(strings.Fields(strings.Join(p.Args, " ")), isTini)
	for _, name := range []string{"tini", "tini-static"} {
		_, err := findProgram(name, p.WorkingDir, p.searchPath()+":.:/:/sbin:/usr/sbin")
		found = found || err == nil
	}
	if found {
		p.Env = lastOfEachKey(append(p.Env, "TINI_SUBREAPER=1"))
	}
}
