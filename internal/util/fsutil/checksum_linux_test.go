package fsutil

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestChecksumIsRememberedAcrossLinksButNotWrites(t *testing.T) {
	var checksums Checksums
	path, link := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "link")
	past := time.Now().Add(-time.Hour)
	testkit.Check(t, errors.Join(os.WriteFile(path, []byte("good"), 0o600), os.Chtimes(path, past, past)))
	good := testkit.Must(checksums.Of(path))(t)

	time.Sleep(20 * time.Millisecond) // files' times are coarse
	testkit.Check(t, errors.Join(os.Link(path, link), os.Remove(path)))
	if testkit.Must(checksums.Of(link))(t) != good || len(checksums.known) != 1 {
		t.Error("a link had the file read again")
	}

	testkit.Check(t, os.WriteFile(link, []byte("evil"), 0o600))
	if testkit.Must(checksums.Of(link))(t) == good {
		t.Error("a write went unnoticed")
	}

	written := testkit.Must(os.Stat(link))(t).ModTime()
	testkit.Check(t, errors.Join(os.WriteFile(link, []byte("good"), 0o600), os.Chtimes(link, written, written)))
	if testkit.Must(checksums.Expect(link, good))(t) != good {
		t.Error("a repair that kept the file's time went unnoticed")
	}
}
