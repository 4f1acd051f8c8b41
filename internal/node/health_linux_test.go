package node

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/testkit"
)

type silentReporter struct{ observer.Reporter }

func (silentReporter) Warning(string) {}

func newTestHealth(t *testing.T) *health {
	return newHealth(filepath.Join(testkit.WriteTree(t, t.TempDir(), map[string]string{"records.db": "records"}), "records.db"), silentReporter{})
}

func TestHealthFollowsTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTestHealth(t)
		want := func(after time.Duration, cause error) {
			t.Helper()
			time.Sleep(after)
			if err := h.check(); !errors.Is(err, cause) {
				t.Errorf("got %v, want %v", err, cause)
			}
		}
		want(0, nil)

		testkit.Check(t, os.Symlink("/dev/full", filepath.Join(filepath.Dir(h.records), probeFile)))
		want(0, nil) // it is too soon for another probe
		want(probeInterval, syscall.ENOSPC)
		want(probeInterval, nil)

		h.storeFailed(syscall.EIO)
		want(0, syscall.EIO)
		want(failureMemory, nil)

		testkit.Check(t, os.Remove(h.records))
		want(probeInterval, os.ErrNotExist)
	})
}

func TestHealthDoesNotWaitForADiskThatHangs(t *testing.T) {
	h := newTestHealth(t)
	pipe := filepath.Join(filepath.Dir(h.records), probeFile)
	testkit.Check(t, syscall.Mkfifo(pipe, 0o600))
	for range 2 {
		if err := h.check(); !errors.Is(err, errSlowProbe) {
			t.Errorf("got %v", err)
		}
	}
	testkit.Must(os.ReadFile(pipe))(t)
	testkit.Eventually(t, "it is healthy again", func() bool { return h.check() == nil })
}
