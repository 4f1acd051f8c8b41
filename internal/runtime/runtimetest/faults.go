//go:build linux

package runtimetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	// shortWait is the life of a context whose call cannot succeed.
	shortWait = 50 * time.Millisecond
	// hangTime is when a call counts as hung.
	hangTime = 20 * time.Second
)

// faultCases are for an Adopter.
func (s Subject) faultCases() map[string]testCase {
	return map[string]testCase{
		"OnlyAChangedSnapshotIsDamaged": testSnapshotFaults,
		"DoubtLeavesTheGuestAlone":      s.testAdoptionFaults,
		"StoppedProcessHangsNoCall":     s.testStoppedProcess,
		"StoppedProcessCanBeEnded":      s.testEndingStoppedProcess,
		"LinuxKillsGuestsFirst":         s.testOOMScore,
	}
}

// WithFileFaults calls check with the file missing, empty and unreadable in turn, and then puts it back.
func WithFileFaults(t *testing.T, path string, check func(fault string)) {
	t.Helper()
	aside := path + ".aside"
	testkit.Check(t, os.Rename(path, aside))
	check("missing")
	testkit.Check(t, os.WriteFile(path, nil, 0o600))
	check("empty")
	testkit.Check(t, errors.Join(os.Remove(path), os.Mkdir(path, 0o700))) // root could read any file
	check("unreadable")
	testkit.Check(t, errors.Join(os.Remove(path), os.Rename(aside, path)))
}

// WantDoubt checks that an error names a file to restore, and gives nothing up.
func WantDoubt(t *testing.T, err error, path, fault string) {
	t.Helper()
	if text := fmt.Sprint(err); errors.Is(err, runtime.ErrDamaged) || errors.Is(err, runtime.ErrLost) ||
		!strings.Contains(text, path) || !strings.Contains(text, "Restore that file") {
		t.Fatalf("with %s %s: %v", path, fault, err)
	}
}

func testSnapshotFaults(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	snapshot := Start(t, rt, spec).saveAndStop()
	for _, path := range append(testkit.Must(filepath.Glob(filepath.Join(snapshot, "*")))(t), spec.Disk) {
		WithFileFaults(t, path, func(fault string) {
			_, err := rt.(runtime.Restorer).Restore(t.Context(), spec, snapshot)
			WantDoubt(t, err, path, fault)
		})
	}

	// A file that is being copied back is shorter than it should be.
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(snapshot, "*")))(t) {
		if filepath.Ext(path) == ".json" { // which is written in one piece
			continue
		}
		testkit.Check(t, errors.Join(os.Rename(path, path+".aside"), os.WriteFile(path, []byte("the"), 0o600)))
		_, err := rt.(runtime.Restorer).Restore(t.Context(), spec, snapshot)
		WantDoubt(t, err, path, "cut short")
		testkit.Check(t, os.Rename(path+".aside", path))
	}
	restore(t, rt, spec, snapshot).State()
}

// pid is that of the host process behind a guest.
func (s Subject) pid(t *testing.T, rt runtime.Runtime, g runtime.Guest) (pid int) {
	t.Helper()
	identity := testkit.Must(os.ReadFile(filepath.Join(s.GuestDir(rt, g.(runtime.Persistent).ID()), "process")))(t)
	testkit.Must(fmt.Sscan(string(identity), &pid))(t)
	return pid
}

func (s Subject) testAdoptionFaults(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	adopter, first := rt.(runtime.Adopter), Start(t, rt, spec).Guest.(runtime.Persistent)
	id, dir := first.ID(), s.GuestDir(rt, first.ID())
	t.Cleanup(func() { _ = adopter.Discard(id) })
	first.Detach()
	adopt := func() error {
		_, err := adopter.Adopt(t.Context(), id)
		return err
	}

	for _, path := range []string{filepath.Join(dir, "process"), filepath.Join(dir, "makeup.json")} {
		WithFileFaults(t, path, func(fault string) { WantDoubt(t, adopt(), path, fault) })
	}
	aside := filepath.Join(t.TempDir(), "aside")
	testkit.Check(t, os.Rename(dir, aside))
	WantDoubt(t, adopt(), dir, "missing")
	testkit.Check(t, os.Rename(aside, dir))

	// Each try gets one descriptor further, until there are enough.
	var limit unix.Rlimit
	testkit.Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	for files := uint64(0); ; files++ {
		testkit.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: limit.Max}))
		adopted, err := adopter.Adopt(t.Context(), id)
		testkit.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		if err == nil {
			Activate(t, adopted).State()
			return
		}
		if !errors.Is(err, unix.EMFILE) || errors.Is(err, runtime.ErrLost) {
			t.Fatalf("with %d descriptors: %v", files, err)
		}
	}
}

func stopProcess(t *testing.T, pid int) {
	t.Helper()
	testkit.Check(t, unix.Kill(pid, unix.SIGSTOP))
	testkit.Eventually(t, "every thread has stopped", func() bool {
		for _, path := range testkit.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid)))(t) {
			if status, err := os.ReadFile(path); err == nil && !strings.Contains(string(status), "State:\tT") {
				return false
			}
		}
		return true
	})
}

// returns gives call a context that soon ends.
func returns(t *testing.T, name string, call func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), shortWait)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	select {
	case err := <-result:
		return err
	case <-time.After(hangTime):
		t.Fatalf("%s hangs", name)
		return nil
	}
}

func (s Subject) testStoppedProcess(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	running := Start(t, rt, spec)
	g, pid, snapshot := running.Guest.(runtime.Persistent), s.pid(t, rt, running.Guest), t.TempDir()
	commands := testkit.Must(g.Commands(t.Context()))(t)
	defer commands.Close()
	goOn := func() {
		t.Helper()
		testkit.Check(t, unix.Kill(pid, unix.SIGCONT))
		testkit.Check(t, errors.Join(g.Continue(t.Context()), g.Continue(t.Context())))
		running.Client.CloseIdleConnections()
		running.State()
	}

	stopProcess(t, pid)
	for name, call := range map[string]func(context.Context) error{
		"Snapshot": func(ctx context.Context) error { return g.Snapshot(ctx, snapshot) },
		"Dial":     func(ctx context.Context) error { _, err := g.Dial(ctx, 8080); return err },
		"Activity": func(ctx context.Context) error { _, err := g.Activity(ctx); return err },
		"Commands": func(ctx context.Context) error { _, err := g.Commands(ctx); return err },
		"Do":       func(ctx context.Context) error { _, err := commands.Do(ctx, guest.CommandRequest{}); return err },
	} {
		if returns(t, name, call) == nil {
			t.Errorf("%s succeeded", name)
		}
	}
	goOn()

	// A snapshot is given up at ever later points.
	for wait, done := time.Millisecond, false; !done; wait *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		done = g.Snapshot(ctx, snapshot) == nil || ctx.Err() == nil
		cancel()
		goOn()
	}

	testkit.Check(t, g.Snapshot(t.Context(), snapshot))
	stopProcess(t, pid)
	_ = returns(t, "Standby", g.Standby) // these need not fail
	_ = returns(t, "Continue", g.Continue)
	goOn()

	stopProcess(t, pid)
	g.Detach()
	adopter := rt.(runtime.Adopter)
	t.Cleanup(func() { _ = adopter.Discard(g.ID()) })
	err := returns(t, "Adopt", func(ctx context.Context) error { _, err := adopter.Adopt(ctx, g.ID()); return err })
	if err == nil || errors.Is(err, runtime.ErrLost) {
		t.Fatalf("Adopt gave %v", err)
	}
	testkit.Check(t, unix.Kill(pid, unix.SIGCONT))
	Activate(t, testkit.Must(adopter.Adopt(t.Context(), g.ID()))(t)).State()
}

func (s Subject) testEndingStoppedProcess(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	adopter, snapshot := rt.(runtime.Adopter), Start(t, rt, spec).saveAndStop()
	for name, end := range map[string]func(runtime.Persistent) error{
		"Stop": func(g runtime.Persistent) error {
			g.Stop()
			return nil
		},
		"Discard": func(g runtime.Persistent) error {
			g.Detach()
			record := filepath.Join(s.GuestDir(rt, g.ID()), "process")
			return errors.Join(os.Remove(record), adopter.Discard(g.ID()), adopter.Discard(g.ID()))
		},
	} {
		g := testkit.Must(adopter.Restore(t.Context(), spec, snapshot))(t).(runtime.Persistent)
		t.Cleanup(g.Stop)
		pid := s.pid(t, rt, g)
		stopProcess(t, pid)
		_ = returns(t, "Freeze", g.Freeze)
		_ = returns(t, "Activate", func(ctx context.Context) error { return g.Activate(ctx, runtime.Attachment{}) })
		if g.(runtime.Measurable).MemoryBytes() == 0 {
			t.Error("it is said to hold no memory")
		}
		testkit.Check(t, returns(t, name, func(context.Context) error { return end(g) }))
		testkit.Eventually(t, "its process is gone after "+name, func() bool { return unix.Kill(pid, 0) != nil })
	}
}

func (s Subject) testOOMScore(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	pid := s.pid(t, rt, Start(t, rt, spec).Guest)
	if score := testkit.Must(os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid)))(t); string(score) != "1000\n" {
		t.Errorf("its oom_score_adj is %s", score)
	}
}
