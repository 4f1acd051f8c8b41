package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"
)

// Change is the creation, update or revocation of a key. `sandpit keys` runs in another process, so it leaves each change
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

func (k *Keys) recordChange(operation string, key Key) error {
	change := Change{operation, key, time.Now().UTC(), os.Getenv("SUDO_USER")}
	if current, err := user.Current(); err == nil && change.User == "" {
		change.User = current.Username
	}
	data, _ := json.Marshal(change) // a plain struct
	if err := k.storage.AddChange(fmt.Sprintf("%020d-%s-%s", change.At.UnixNano(), operation, key.ID), data); err != nil {
		return fmt.Errorf("%w: %w", ErrUnaudited, err)
	}
	return nil
}

// TakeChanges passes on the changes since the last call by any process, oldest first.
func (k *Keys) TakeChanges(take func(Change)) error {
	return k.storage.TakeChanges(func(data []byte) error {
		var change Change
		err := json.Unmarshal(data, &change)
		if err == nil {
			take(change)
		}
		return err
	})
}
