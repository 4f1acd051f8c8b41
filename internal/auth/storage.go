package auth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Storage holds the JSON of each key, by id: a server's directory, or a fleet's database.
type Storage interface {
	// Read and Remove fail with [fs.ErrNotExist] for an unknown id.
	Read(id string) ([]byte, error)
	Remove(id string) error
	Write(id string, key []byte) error
	// IDs may include text that is no id.
	IDs() ([]string, error)
	// IsGone is true only if the key has certainly been removed.
	IsGone(id string) bool
	// Lock keeps other processes from changing the keys.
	Lock() (unlock func(), err error)
	// AddChange keeps the JSON of a [Change] until one call of TakeChanges, by any process, passes it on. Names sort by age.
	AddChange(name string, change []byte) error
	TakeChanges(take func(change []byte) error) error
	// Where names the place of one key or, for an empty id, of all.
	Where(id string) string
}

// directory has a file for each key. Nothing is cached, so a change by any process holds from the next request.
type directory string

func (d directory) Where(id string) string {
	if id == "" {
		return string(d)
	}
	return filepath.Join(string(d), id+".json")
}

func (d directory) Read(id string) ([]byte, error) { return state.ReadFile(d.Where(id)) }

func (d directory) Write(id string, key []byte) error {
	return errors.Join(state.WriteFile(d.Where(id), key), fsutil.Sync(string(d)))
}

func (d directory) Remove(id string) error {
	if err := os.Remove(d.Where(id)); err != nil {
		return err
	}
	return fsutil.Sync(string(d))
}

func (d directory) IDs() (ids []string, err error) {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		ids = append(ids, strings.TrimSuffix(entry.Name(), ".json"))
	}
	return ids, err
}

// IsGone is false if the file is damaged or unreadable, or the whole directory is missing. Those are not revocations, and
// ending an exec call kills its command.
func (d directory) IsGone(id string) bool {
	_, fileErr := os.Lstat(d.Where(id))
	_, dirErr := os.Stat(string(d))
	return errors.Is(fileErr, fs.ErrNotExist) && dirErr == nil
}

func (d directory) Lock() (unlock func(), err error) {
	lock, err := state.Lock(context.Background(), filepath.Join(string(d), "lock"))
	return func() { lock.Close() }, err
}

func (d directory) changesDir() string { return filepath.Join(string(d), "changes") }

func (d directory) AddChange(name string, change []byte) error {
	if err := os.MkdirAll(d.changesDir(), 0o700); err != nil {
		return err
	}
	return state.WriteFile(filepath.Join(d.changesDir(), name+".json"), change)
}

func (d directory) TakeChanges(take func([]byte) error) error {
	entries, err := os.ReadDir(d.changesDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(d.changesDir(), entry.Name())
		if filepath.Ext(path) != ".json" { // it is still being written
			continue
		}
		data, failure := state.ReadFile(path)
		if failure == nil {
			failure = os.Remove(path)
		}
		if failure == nil {
			failure = take(data)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, failure))
		}
	}
	return err
}
