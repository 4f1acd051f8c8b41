package catalog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAKeyThatHasGoneIsNotMadeAgain(t *testing.T) {
	dir := t.TempDir()
	records := testkit.Must(store.Open(t.Context(), filepath.Join(dir, "records.db")))(t)
	defer records.Close()
	options := Options{Store: records, Snapshots: &snapshot.Store{Dir: dir}}
	c, image := testkit.Must(Open(t.Context(), options))(t), newImage("us-east-1", "app")
	defer c.Close()
	version := Version{Result: &BuildResult{}, Sealed: testkit.Must(c.seal(image, Additions{Setuid: true}))(t)}
	image.Versions = []Version{version}
	testkit.Check(t, errors.Join(c.imageTable.Put(image.ARN, image), os.Remove(c.keyFile())))

	if additions, err := c.additionsOf(image, version); !additions.Setuid {
		t.Errorf("the running catalog has lost its key: %v", err)
	}
	_, err := Open(t.Context(), options)
	testkit.Contains(t, fmt.Sprint(err), c.keyFile())
	if _, err := os.Stat(c.keyFile()); err == nil {
		t.Error("a key was made")
	}
}
