//go:build linux

package fleet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
)

const (
	janitorVariable = "SANDPIT_TEST_JANITOR"
	killTimeout     = 30 * time.Second
	maxRecordBytes  = 4096
)

// A janitor is this program again. It starts here, so that no TestMain has to know of it.
func init() {
	if os.Getenv(janitorVariable) != "" {
		dirs, _ := io.ReadAll(os.Stdin)
		for dir := range strings.Lines(string(dirs)) {
			_ = sweep(strings.TrimSuffix(dir, "\n")) // nobody is left to tell
		}
		os.Exit(0)
	}
}

// janitor sweeps directories once this process has ended, even if it was killed.
type janitor struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startJanitor(dir string) (_ *janitor, err error) {
	j := &janitor{cmd: exec.Command("/proc/self/exe")}
	j.cmd.Env, j.cmd.SysProcAttr = []string{janitorVariable + "=1"}, &syscall.SysProcAttr{Setsid: true}
	if j.input, err = j.cmd.StdinPipe(); err == nil {
		err = j.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	j.add(dir)
	return j, nil
}

func (j *janitor) add(dir string) { fmt.Fprintln(j.input, dir) }

func (j *janitor) dismiss() {
	j.input.Close()
	_ = j.cmd.Wait() // it found nothing to do
}

func sweep(dir string) error { return errors.Join(endGuests(dir), os.RemoveAll(dir)) }

// endGuests ends the processes that were started with a path in dir, and removes their cgroups and mounts.
func endGuests(dir string) error {
	errs := []error{killAll(dir + "/")}
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir)) // the removal fails if one is left
	for _, mount := range mounts {
		_ = syscall.Unmount(mount.Mountpoint, syscall.MNT_DETACH) // it may have gone with its parent
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && isCgroupRecord(path, entry) {
			errs = append(errs, cgroup.Load(path).Remove())
		}
		return nil
	})
	return errors.Join(errs...)
}

func isCgroupRecord(path string, entry fs.DirEntry) bool {
	if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > maxRecordBytes {
		return false
	}
	data, _ := os.ReadFile(path)
	return bytes.HasPrefix(data, []byte(`{"v2":`))
}

// killAll returns once no process has the text in its command line. The text must be one that only this fleet uses.
func killAll(text string) error {
	for deadline := time.Now().Add(killTimeout); ; time.Sleep(10 * time.Millisecond) {
		pids := processesNaming(text)
		if len(pids) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the processes %v outlived SIGKILL", pids)
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
		}
	}
}

func processesNaming(text string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, path := range paths {
		line, _ := os.ReadFile(path) // a process may end meanwhile
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil && bytes.Contains(line, []byte(text)) {
			pids = append(pids, pid)
		}
	}
	return pids
}
