package auth

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const idPrefix = "SANDPIT"

var (
	idForm    = regexp.MustCompile(`^` + idPrefix + `[A-Z2-7]{13}$`)
	nameForm  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w+=,.@-]{0,63}$`) })
	imageForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,64}$`) })
)

// Key is an access key without its secret. Its JSON is a stored format.
type Key struct {
	Name string `json:"name"`
	ID   string `json:"accessKeyId"`
	// Images are the names of the images that the key is limited to. If it is empty, the key has no limit.
	Images    []string  `json:"images"`
	CreatedAt time.Time `json:"createdAt"`
	// Confined keeps the key to the MicroVMs and saves that it has made. Only such a key has a Quota.
	Confined bool  `json:"confined,omitempty"`
	Quota    Quota `json:"quota,omitzero"`
	// Rotations counts the times that its secret has been replaced.
	Rotations int `json:"rotations,omitempty"`
}

// SecretKey is a whole key. SigV4 needs the secret itself, so no hash can be stored instead.
type SecretKey struct {
	Key
	Secret string `json:"secretAccessKey"`
}

// keyFile is a stored format. A confined key's secret has a member of its own, because the first release would take the key for
// one with no limits. Finding no secret, it refuses the key.
type keyFile struct {
	Key
	Secret         string `json:"secretAccessKey,omitempty"`
	ConfinedSecret string `json:"confinedSecret,omitempty"`
}

// Keys is a directory with a file for each key. Nothing is cached, so a change
// by any process holds from the next request.
type Keys struct {
	dir string

	mu      sync.Mutex
	watches map[watched]*watch
}

// OpenKeys returns the keys of the server in a state directory, whichever runtime it uses.
func OpenKeys(home state.Home) (*Keys, error) {
	if err := checkOwner(string(home)); err != nil {
		return nil, err
	}
	keys := &Keys{dir: filepath.Join(string(home), "keys"), watches: map[watched]*watch{}}
	return keys, os.MkdirAll(keys.dir, 0o700)
}

func (k *Keys) path(id string) string { return filepath.Join(k.dir, id+".json") }

// find fails with [fs.ErrNotExist] for an unknown id.
func (k *Keys) find(id string) (key SecretKey, err error) {
	if !idForm.MatchString(id) {
		return key, fs.ErrNotExist
	}
	data, err := state.ReadFile(k.path(id))
	var file keyFile
	malformed := json.Unmarshal(data, &file) != nil
	key = SecretKey{file.Key, file.Secret}
	if file.Confined {
		key.Secret = file.ConfinedSecret
	}
	if err == nil && (malformed || key.ID != id || key.Secret == "") {
		err = fmt.Errorf("the key in %s is damaged\nRemove it with `sandpit keys revoke %s`", k.path(id), id)
	}
	return key, err
}

// List returns the keys by name.
func (k *Keys) List() ([]Key, error) {
	entries, err := os.ReadDir(k.dir)
	keys := []Key{}
	for _, entry := range entries {
		if key, findErr := k.find(strings.TrimSuffix(entry.Name(), ".json")); findErr == nil {
			keys = append(keys, key.Key)
		} else if !errors.Is(findErr, fs.ErrNotExist) {
			err = errors.Join(err, findErr)
		}
	}
	slices.SortFunc(keys, func(a, b Key) int { return strings.Compare(a.Name, b.Name) })
	return keys, err
}

// Create makes a key under a name that no other has.
func (k *Keys) Create(name string, images []string) (SecretKey, error) {
	return k.create(Key{Name: name, Images: images})
}

func (k *Keys) create(wanted Key) (key SecretKey, err error) {
	name, images := wanted.Name, wanted.Images
	if !nameForm().MatchString(name) || idForm.MatchString(name) {
		return key, fmt.Errorf("%q cannot name a key: use up to 64 letters, digits and _+=,.@-, such as ci", name)
	}
	for _, image := range images {
		if !imageForm().MatchString(image) {
			return key, fmt.Errorf("--image %q is not an image's name, such as shop-agent-prod\n`sandpit info` shows the names", image)
		}
	}
	lock, err := state.Lock(context.Background(), filepath.Join(k.dir, "lock"))
	if err != nil {
		return key, err
	}
	defer lock.Close()
	existing, err := k.List()
	if err != nil {
		return key, err
	}
	if slices.ContainsFunc(existing, func(key Key) bool { return key.Name == name }) {
		return key, fmt.Errorf("there is already a key named %s\nChoose another name, or run `sandpit keys revoke %[1]s` first", name)
	}
	wanted.ID, wanted.Images, wanted.CreatedAt = idPrefix+rand.Text()[:13], append([]string{}, images...), time.Now().UTC().Truncate(time.Second)
	key = SecretKey{wanted, newSecret()}
	if err := k.write("CreateKey", key); err != nil {
		return SecretKey{}, err
	}
	return key, nil
}

func newSecret() string { return (rand.Text() + rand.Text())[:40] }

// write needs the directory's lock.
func (k *Keys) write(operation string, key SecretKey) error {
	file := keyFile{Key: key.Key, Secret: key.Secret}
	if key.Confined {
		file.Secret, file.ConfinedSecret = "", key.Secret
	}
	data, _ := json.Marshal(file)                              // a plain struct
	if err := k.recordChange(operation, key.Key); err != nil { // first, so that no key goes unaudited
		return err
	}
	return errors.Join(state.WriteFile(k.path(key.ID), data), fsutil.Sync(k.dir))
}

// Revoke deletes the key of that name or id, and returns its id.
func (k *Keys) Revoke(nameOrID string) (id string, err error) {
	// Without the lock, an update could write the key again. But not even a full disk may block a revocation.
	if lock, err := state.Lock(context.Background(), filepath.Join(k.dir, "lock")); err == nil {
		defer lock.Close()
	}
	keys, listErr := k.List() // one damaged key must not block revoking the others
	revoked := Key{ID: nameOrID}
	if i := slices.IndexFunc(keys, func(key Key) bool { return key.Name == nameOrID || key.ID == nameOrID }); i >= 0 {
		revoked = keys[i]
	}
	id = revoked.ID
	err = fs.ErrNotExist
	if idForm.MatchString(id) {
		err = os.Remove(k.path(id))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.Join(k.errNoKey(nameOrID), listErr)
	}
	if err := errors.Join(err, fsutil.Sync(k.dir)); err != nil {
		return id, err
	}
	return id, k.recordChange("RevokeKey", revoked) // last, so that a full disk cannot block a revocation
}
