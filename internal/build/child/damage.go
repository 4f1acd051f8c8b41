//go:build linux

package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"go.etcd.io/bbolt"

	"github.com/sandpit/sandpit/internal/state"
)

// resetIfDamaged empties a cache if one of its databases is damaged or missing. The databases are set aside. The layers
// are removed, because nothing else describes them and only a builder may have their owners' ids.
func resetIfDamaged(cacheDir string, home state.Home, progress func(string)) error {
	snapshotter := overlayName
	if !exists(filepath.Join(cacheDir, overlayName)) {
		snapshotter = nativeName
	}
	layers, _ := os.ReadDir(filepath.Join(cacheDir, snapshotter, "snapshots")) // none in a new cache
	var databases []string
	var damage error
	for _, name := range []string{"containerd.db", "records.db", filepath.Join(snapshotter, "metadata.db")} {
		path := filepath.Join(cacheDir, name)
		databases = append(databases, path)
		if err := checkDatabase(path, len(layers) > 0); err != nil {
			damage = fmt.Errorf("%s: %w", path, err)
		}
	}
	if damage == nil {
		return nil
	}
	dir, err := home.SetAside(databases...)
	if err != nil {
		return errors.Join(damage, err)
	}
	progress(fmt.Sprintf("warning: the build cache was reset, and its databases are set aside in %s: %v", dir, damage))
	return os.RemoveAll(cacheDir)
}

// checkDatabase reads every page that is in use. bbolt panics at a bad one, or faults.
func checkDatabase(path string, needed bool) (err error) {
	info, err := state.CheckFile(path)
	switch absent := errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0; {
	case absent && needed:
		return errors.New("it is missing or empty")
	case absent:
		return nil
	case err != nil:
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is damaged: %v", cause)
		}
	}()
	if err := readTree(path); err != nil {
		return err
	}
	// The free list is loaded last. bbolt may walk the tree for it in another goroutine, where a panic cannot be recovered.
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return err
	}
	return db.Close()
}

func readTree(path string) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return readBucket(bucket) })
	})
}

func readBucket(bucket *bbolt.Bucket) error {
	return bucket.ForEach(func(key, value []byte) error {
		if value != nil {
			return nil
		}
		if inner := bucket.Bucket(key); inner != nil {
			return readBucket(inner)
		}
		return nil
	})
}
