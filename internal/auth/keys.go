package auth

import (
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

// Keys is safe for concurrent use.
type Keys struct {
	storage Storage

	mu      sync.Mutex
	watches map[watched]*watch
}

// OpenKeys returns the keys of the server in a state directory, whichever runtime it uses.
func OpenKeys(home state.Home) (*Keys, error) {
	if err := checkOwner(string(home)); err != nil {
		return nil, err
	}
	dir := filepath.Join(string(home), "keys")
	return KeysIn(directory(dir)), os.MkdirAll(dir, 0o700)
}

func KeysIn(storage Storage) *Keys { return &Keys{storage: storage, watches: map[watched]*watch{}} }

// find fails with [fs.ErrNotExist] for an unknown id.
func (k *Keys) find(id string) (key SecretKey, err error) {
	if !idForm.MatchString(id) {
		return key, fs.ErrNotExist
	}
	data, err := k.storage.Read(id)
	var file keyFile
	malformed := json.Unmarshal(data, &file) != nil
	key = SecretKey{file.Key, file.Secret}
	if file.Confined {
		key.Secret = file.ConfinedSecret
	}
	if err == nil && (malformed || key.ID != id || key.Secret == "") {
		err = fmt.Errorf("the key in %s is damaged\nRemove it with `sandpit keys revoke %s`", k.storage.Where(id), id)
	}
	return key, err
}

// List returns the keys by name.
func (k *Keys) List() ([]Key, error) {
	ids, err := k.storage.IDs()
	keys := []Key{}
	for _, id := range ids {
		if key, findErr := k.find(id); findErr == nil {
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
	unlock, err := k.storage.Lock()
	if err != nil {
		return key, err
	}
	defer unlock()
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

// write needs the storage's lock.
func (k *Keys) write(operation string, key SecretKey) error {
	file := keyFile{Key: key.Key, Secret: key.Secret}
	if key.Confined {
		file.Secret, file.ConfinedSecret = "", key.Secret
	}
	data, _ := json.Marshal(file)                              // a plain struct
	if err := k.recordChange(operation, key.Key); err != nil { // first, so that no key goes unaudited
		return err
	}
	return k.storage.Write(key.ID, data)
}

// Revoke deletes the key of that name or id, and returns its id.
func (k *Keys) Revoke(nameOrID string) (id string, err error) {
	// Without the lock, an update could write the key again. But not even a full disk may block a revocation.
	if unlock, err := k.storage.Lock(); err == nil {
		defer unlock()
	}
	keys, listErr := k.List() // one damaged key must not block revoking the others
	revoked := Key{ID: nameOrID}
	if i := slices.IndexFunc(keys, func(key Key) bool { return key.Name == nameOrID || key.ID == nameOrID }); i >= 0 {
		revoked = keys[i]
	}
	id = revoked.ID
	err = fs.ErrNotExist
	if idForm.MatchString(id) {
		err = k.storage.Remove(id)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.Join(k.errNoKey(nameOrID), listErr)
	}
	if err != nil {
		return id, err
	}
	return id, k.recordChange("RevokeKey", revoked) // last, so that a full disk cannot block a revocation
}
