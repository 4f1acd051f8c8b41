//go:build unix

package state

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/sandpit/sandpit/internal/testkit"
)

// obstacles are what may be found in the place of a file.
var obstacles = map[string]func(path string) error{
	"an empty file": func(path string) error { return os.WriteFile(path, nil, 0o600) },
	"a directory":   func(path string) error { return os.Mkdir(path, 0o700) },
	"a FIFO":        func(path string) error { return syscall.Mkfifo(path, 0o600) },
	"a loop":        func(path string) error { return os.Symlink(path, path) },
}

func TestLocksHoldWhateverIsInTheirPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, obstruct := range obstacles {
			path := filepath.Join(t.TempDir(), "lock")
			testkit.Check(t, obstruct(path))
			held := testkit.Must(Lock(t.Context(), path))(t)
			if _, err := Lock(t.Context(), path); !errors.Is(err, ErrLocked) {
				t.Errorf("with %s, a second lock gave %v", name, err)
			}
			testkit.Check(t, held.Close())

			unlock := testkit.Must(LockServer(filepath.Dir(path)))(t)
			testkit.Check(t, os.Remove(path))
			if _, err := LockServer(filepath.Dir(path)); !errors.Is(err, ErrLocked) {
				t.Errorf("with %s, a second server got %v", name, err)
			}
			testkit.Check(t, unlock())
		}
	})
}

func TestAServerOfTheFirstReleaseIsNoticed(t *testing.T) {
	dir := t.TempDir()
	held := testkit.Must(Lock(t.Context(), filepath.Join(dir, "lock")))(t)
	defer held.Close()
	if _, err := LockServer(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v", err)
	}
}

func TestFormatAndSessionsAreMended(t *testing.T) {
	for name, obstruct := range obstacles {
		dir := t.TempDir()
		t.Setenv("SANDPIT_HOME", dir)
		testkit.Check(t, errors.Join(obstruct(filepath.Join(dir, "format")), obstruct(filepath.Join(dir, "sessions"))))
		if _, err := Open(); err == nil {
			t.Errorf("a directory of the user's own, with %s named format, was taken", name)
		}

		testkit.Check(t, Touch(filepath.Join(dir, "sessions.lock")))
		session := testkit.Must(Open())(t).NewSession()
		testkit.Check(t, errors.Join(session.Open(t.Context(), nil), session.Close()))
		if text, err := ReadFile(filepath.Join(dir, "format")); string(text) != "1\n" {
			t.Errorf("in place of %s there is %q, %v", name, text, err)
		}
	}
}
