package state

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// Damaged is the directory of what has been set aside.
func (h Home) Damaged() string { return filepath.Join(string(h), "damaged") }

// SetAside moves damaged files or directories into one new directory, which it returns. Those that
// do not exist are skipped. It then removes the oldest such directories beyond the budget, but never the new one.
func (h Home) SetAside(paths ...string) (dir string, err error) {
	if err := os.MkdirAll(h.Damaged(), 0o700); err != nil {
		return "", err
	}
	// Named so that they sort by age.
	if dir, err = os.MkdirTemp(h.Damaged(), time.Now().UTC().Format("20060102T150405.000000Z-")); err != nil {
		return "", err
	}
	for _, path := range paths {
		if err := os.Rename(path, filepath.Join(dir, filepath.Base(path))); err != nil && !errors.Is(err, os.ErrNotExist) {
			os.Remove(dir) // if it is still empty
			return "", err
		}
	}
	h.trimDamaged(dir)
	return dir, nil
}

// trimDamaged leaves what it cannot measure or remove for the next time.
func (h Home) trimDamaged(newest string) {
	budgets, err := ReadBudgets()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(h.Damaged())
	for _, entry := range entries {
		if total, err := Size(h.Damaged()); err != nil || total <= budgets.Damaged {
			return
		}
		if dir := filepath.Join(h.Damaged(), entry.Name()); dir != newest {
			os.RemoveAll(dir)
		}
	}
}
