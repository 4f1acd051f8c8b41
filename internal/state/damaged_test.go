package state_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestDamagedFilesAreKeptWithinTheBudget(t *testing.T) { synctest.Test(t, testDamagedBudget) }

func testDamagedBudget(t *testing.T) {
	t.Setenv(state.DamagedBudgetVariable, "2.5MiB")
	home := state.Home(t.TempDir())
	var kept []string
	setAside := func(bytes int) {
		time.Sleep(time.Second)
		path := filepath.Join(string(home), "file")
		testkit.Check(t, os.WriteFile(path, make([]byte, bytes), 0o600))
		kept = append(kept, filepath.Join(testkit.Must(home.SetAside(path, path+"-absent"))(t), "file"))
	}
	wantKept := func(want ...bool) {
		t.Helper()
		for i, path := range kept {
			if _, err := os.Stat(path); (err == nil) != want[i] {
				t.Errorf("file %d of %d: %v", i+1, len(kept), err)
			}
		}
	}
	for range 3 {
		setAside(1 << 20)
		time.Sleep(25 * time.Hour)
	}
	wantKept(false, true, true)
	setAside(3 << 20)
	wantKept(false, false, false, true)
	setAside(1) // as later in the same start
	wantKept(false, false, false, true, true)
	for range 99 {
		setAside(1)
	}
	kept = kept[3:5]
	wantKept(false, true)
}
