package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/state"
)

// Change is the creation, update or revocation of a key. `sandpit keys` runs in another process, so it leaves each change in a file
// for the server's audit log. Its JSON is a stored format.
type Change struct {
	Operation string `json:"operation"`
	// Key has only its ID if its file was damaged.
	Key Key       `json:"key"`
	At  time.Time `json:"at"`
	// User is who ran the command, on this machine.
	User string `json:"user"`
}

// ErrUnaudited means that the change was not recorded. A revocation with this error has still taken effect.
var ErrUnaudited = errors.New("the change could not be noted for the server's audit")

func (k *Keys) changesDir() string { return filepath.Join(k.dir, "changes") }

func (k *Keys) recordChange(operation string, key Key) error {
	change := Change{operation, key, time.Now().UTC(), os.Getenv("SUDO_USER")}
	if current, err := user.Current(); err == nil && change.User == "" {
		change.User = current.Username
	}
	data, _ := json.Marshal(change) // a plain struct
	err := os.MkdirAll(k.changesDir(), 0o700)
	if err == nil {
		err = state.WriteFile(filepath.Join(k.changesDir(), fmt.Sprintf("%020d-%s-%s.json", change.At.UnixNano(), operation, key.ID)), data)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnaudited, err)
	}
	return nil
}

// TakeChanges passes on the changes since the last call by any process, oldest first.
func (k *Keys) TakeChanges(take func(Change)) error {
	entries, err := os.ReadDir(k.changesDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(k.changesDir(), entry.Name())
		if filepath.Ext(path) != ".json" { // it is still being written
			continue
		}
		var change Change
		data, failure := state.ReadFile(path)
		if failure == nil {
			failure = errors.Join(json.Unmarshal(data, &change), os.Remove(path))
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, failure))
		} else {
			take(change)
		}
	}
	return err
}
