package preflight

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
)

// markerFile marks the directory of each server whose versions need the CA's key. It stops the other processes that share the
// key from creating a new one.
const markerFile = "needs-egress-ca"

// AuthorityKey is the state directory's CA key, which is read once. It is safe for concurrent use.
type AuthorityKey struct {
	home state.Home
	path string
	// marker is the path of markerFile. It is empty unless the process is a server.
	marker string

	mu  sync.Mutex
	key *egress.AuthorityKey
}

// NewAuthorityKey reads nothing yet.
func NewAuthorityKey(home state.Home) *AuthorityKey {
	return &AuthorityKey{home: home, path: filepath.Join(string(home), authorityFile)}
}

// Path is that of its file.
func (a *AuthorityKey) Path() string { return a.path }

// Get returns the key. It makes one if there is none and no server needs an earlier one.
func (a *AuthorityKey) Get() (*egress.AuthorityKey, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.key != nil {
		return a.key, nil
	}
	load, next := egress.MakeAuthorityKey, "Put it back, or remove it and build the sandboxes that have secrets again"
	if markers, _ := fs.Glob(os.DirFS(string(a.home)), "serve/*/"+markerFile); len(markers) > 0 {
		load = egress.ReadAuthorityKey
		next = fmt.Sprintf("The images in %s need it. Put it back, or start that server once with --accept-loss %s",
			filepath.Join(string(a.home), filepath.Dir(markers[0])), authorityFile)
	}
	key, err := load(a.path)
	if err != nil {
		return nil, fmt.Errorf("the CA's key for egress.secrets: %w\n%s", err, next)
	}
	a.keepLocked(key)
	return key, nil
}

func (a *AuthorityKey) keepLocked(key *egress.AuthorityKey) {
	a.key = key
	if a.marker != "" {
		_ = state.Touch(a.marker) // without it, the next start still refuses another key
	}
}

// roots returns the certificates that the guests of stored versions trust.
func (s *checker) roots() (roots []string) {
	for _, image := range s.images {
		for _, version := range image.Versions {
			if version.Result != nil && version.Result.Image.App.Root != "" {
				roots = append(roots, version.Result.Image.App.Root)
			}
		}
	}
	return roots
}

// checkAuthorityKey accepts a key that matches any one version, because the first release replaced a missing key silently.
func (s *checker) checkAuthorityKey() error {
	roots := s.roots()
	if len(roots) == 0 {
		return nil
	}
	key, err := egress.ReadAuthorityKey(s.Authority.path)
	if err != nil || !slices.ContainsFunc(roots, key.Owns) {
		return s.keyError(authorityFile, "the images with egress secrets", err)
	}
	s.authorityKey = key
	return nil
}

func (s *checker) prepareAuthorityKey(records *store.Store) error {
	if s.problems[authorityFile] != nil {
		if err := s.replaceAuthorityKey(records); err != nil {
			return err
		}
	}
	a := s.Authority
	a.mu.Lock()
	defer a.mu.Unlock()
	a.marker = s.path(markerFile)
	if s.authorityKey == nil {
		os.Remove(a.marker)
	} else {
		a.keepLocked(s.authorityKey)
	}
	return nil
}

// replaceAuthorityKey deactivates the versions that need the lost key. It keeps a valid but different key, since other
// processes may need that one now.
func (s *checker) replaceAuthorityKey(records *store.Store) (err error) {
	path := s.Authority.path
	if _, err := egress.ReadAuthorityKey(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		if _, err := s.setAside(authorityFile, path); err != nil {
			return err
		}
	}
	if s.authorityKey, err = egress.MakeAuthorityKey(path); err != nil {
		return err
	}
	return s.changeVersions(records, func(_ catalog.Image, version *catalog.Version) {
		if version.Result != nil && version.Result.Image.App.Root != "" {
			version.Result.Image.App.Root, version.Status = "", catalog.Inactive
			version.Fingerprint = ""
		}
	})
}
