package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// damagedLayout begins the name of each directory of damaged files, so that they sort by age.
	damagedLayout = "20060102T150405.000000Z"
	// Beyond the budget, the newest graceDirs directories are kept for gracePeriod, so that the operator can save them.
	gracePeriod = 24 * time.Hour
	graceDirs   = 100
)

// Damaged is the directory that damaged files are moved to.
func (h Home) Damaged() string { return filepath.Join(string(h), "damaged") }

// SetAside moves damaged files or directories into one new directory, which it returns. Those that
// do not exist are skipped. It then removes the oldest such directories beyond the budget, but no recent one.
func (h Home) SetAside(paths ...string) (dir string, err error) {
	if err := os.MkdirAll(h.Damaged(), 0o700); err != nil {
		return "", err
	}
	if dir, err = os.MkdirTemp(h.Damaged(), time.Now().UTC().Format(damagedLayout)+"-"); err != nil {
		return "", err
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err := move(path, filepath.Join(dir, filepath.Base(path))); err != nil {
			os.Remove(dir) // if it is still empty
			return "", err
		}
	}
	h.trimDamaged(dir)
	return dir, nil
}

// trimDamaged removes the oldest directories beyond the budget. After a failure, the next call tries again.
func (h Home) trimDamaged(newest string) {
	budgets, err := ReadBudgets()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(h.Damaged())
	for i, entry := range entries {
		stamp, _, _ := strings.Cut(entry.Name(), "-")
		madeAt, _ := time.Parse(damagedLayout, stamp) // any other name counts as old
		if time.Since(madeAt) < gracePeriod && len(entries)-i <= graceDirs {
			continue
		}
		if total, err := fsutil.Size(h.Damaged()); err != nil || total <= budgets.Damaged {
			return
		}
		if dir := filepath.Join(h.Damaged(), entry.Name()); dir != newest {
			os.RemoveAll(dir)
		}
	}
}
