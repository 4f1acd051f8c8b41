package preflight

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
)

const keyKind = "key"

// keyRecord stores a key's fingerprint, so that a replaced key is noticed even if nothing is encrypted under it. Its JSON is
// a stored format.
type keyRecord struct {
	File        string `json:"file"`
	Fingerprint string `json:"fingerprint"`
}

func recordOf(name string, key seal.Key) keyRecord {
	return keyRecord{name, key.Fingerprint([]byte(name))}
}

// keyError explains why a required key cannot be read or, if readErr is nil, that it is the wrong key.
func (s *checker) keyError(name, neededBy string, readErr error) error {
	switch {
	case errors.Is(readErr, fs.ErrNotExist):
		return fmt.Errorf("%s is missing, and %s need it", s.path(name), neededBy)
	case readErr != nil:
		return fmt.Errorf("%s need a key that cannot be used: %w", neededBy, readErr) // readErr names the file
	}
	return fmt.Errorf("%s is not the key that %s need", s.path(name), neededBy)
}

// CheckKeys returns, by file name, the problem with each key that would stop a server in dir with these records. It changes
// nothing. If contents is empty, any valid key is accepted as the token key.
func CheckKeys(home state.Home, dir string, images []catalog.Image, microVMs []engine.Record, contents store.Contents) map[string]error {
	s := &checker{Options: Options{Dir: dir, Authority: NewAuthorityKey(home)}, images: images, microVMs: microVMs, problems: map[string]error{}}
	s.keys, _ = store.Records[keyRecord](&contents, keyKind) // one that cannot be read contradicts no key
	s.checkKeys()
	return s.problems
}

func (s *checker) checkKeys() {
	s.problems[secretsFile], s.problems[tokensFile], s.problems[authorityFile] = s.checkSecretsKey(), s.checkTokenKey(), s.checkAuthorityKey()
}

func (s *checker) checkSecretsKey() error {
	key, err := seal.ReadKey(s.path(secretsFile))
	if catalog.NeedKey(s.images) && (err != nil || !catalog.OpenWith(s.images, key)) {
		return s.keyError(secretsFile, "the settings of stored images", err)
	}
	sealed := s.sealedMicroVMs()
	opens := func(vm engine.Record) bool { return catalog.OpenLaunchWith(&vm.Launch, key) == nil }
	if len(sealed) > 0 && (err != nil || !slices.ContainsFunc(sealed, opens)) {
		return s.keyError(secretsFile, "the variables and egress rules of MicroVMs", err)
	}
	return nil
}

func (s *checker) sealedMicroVMs() []engine.Record {
	return slices.DeleteFunc(slices.Clone(s.microVMs), func(vm engine.Record) bool {
		return vm.Launch.Sealed.Data == nil || vm.Status.State == engine.Terminated
	})
}

func (s *checker) checkTokenKey() error {
	key, err := seal.ReadKey(s.path(tokensFile))
	needed := slices.ContainsFunc(s.microVMs, func(vm engine.Record) bool { return vm.Status.State != engine.Terminated })
	// The first release kept no record of the key.
	another := slices.ContainsFunc(s.keys, func(r keyRecord) bool { return r.File == tokensFile && r != recordOf(tokensFile, key) })
	if !needed || err == nil && !another {
		return nil
	}
	return s.keyError(tokensFile, "the endpoint tokens of MicroVMs", err)
}

// makeKey returns the key in a file. It sets aside an unusable file, and creates a new key.
func (s *checker) makeKey(name string) (seal.Key, error) {
	path := s.path(name)
	_, err := seal.ReadKey(path)
	if !errors.Is(err, fs.ErrNotExist) && (err != nil || s.problems[name] != nil) {
		if _, err := s.setAside(name, path); err != nil {
			return seal.Key{}, err
		}
	}
	key, err := seal.MakeKey(path)
	if err != nil {
		err = fmt.Errorf("making %s: %w", path, err)
	}
	return key, err
}

func (s *checker) prepareSecretsKey(records *store.Store) error {
	key, err := s.makeKey(secretsFile)
	if s.problems[secretsFile] == nil {
		if err != nil { // as on a full disk; the catalog tries again when it needs one
			s.Warn(err.Error())
		}
		return nil
	}
	if err == nil {
		err = s.copyImagesAside()
	}
	if err != nil {
		return err
	}
	sealed := s.sealedMicroVMs()
	for i := range sealed {
		catalog.RekeyLaunch(&sealed[i].Launch, key)
	}
	if err := store.TableOf[engine.Record](records, engine.RecordKind).PutAll(sealed, func(vm engine.Record) string { return vm.ID }); err != nil {
		return err
	}
	return s.changeVersions(records, func(image catalog.Image, version *catalog.Version) { version.Rekey(image, key) })
}

// copyImagesAside saves the records that were encrypted under a lost key, in case the key is found later.
func (s *checker) copyImagesAside() error {
	dir, err := s.setAside("a copy of the images' records")
	if err != nil {
		return err
	}
	data, err := json.Marshal(s.images)
	if err != nil {
		return err
	}
	return state.WriteFile(filepath.Join(dir, "images.json"), data)
}

func (s *checker) prepareTokenKey(records *store.Store) (seal.Key, error) {
	key, err := s.makeKey(tokensFile)
	if err != nil {
		return key, err
	}
	err = store.TableOf[keyRecord](records, keyKind).Put(tokensFile, recordOf(tokensFile, key))
	if err != nil && len(s.keys) == 0 { // as on a full disk; with no record to contradict it, the next start takes the key too
		s.Warn(err.Error())
		return key, nil
	}
	return key, err
}
