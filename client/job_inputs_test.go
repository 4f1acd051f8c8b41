package client

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestOnlyWhatTheCommandChangedComesBack(t *testing.T) {
	large := strings.Repeat("a", maxHeldBytes)
	host := testkit.WriteTree(t, t.TempDir(), map[string]string{"old": "in", "new": "in", "gone/f": "in", "quick": "in", "large": large + "in", "kept": large + "in"})
	testkit.Check(t, os.Chtimes(host+"/old", time.Time{}, time.Unix(1e9, 7e8)))
	job, guest := Job{Dir: host, Outputs: []string{"."}}, t.TempDir()
	inputs := newJobInputs(job.Outputs)
	var archive bytes.Buffer
	testkit.Check(t, tarball.Write(&archive, inputs.record(tree.Walk(host, "."))))
	testkit.Check(t, tree.Unpack(guest, nil, tarball.ReadWhole(&archive)))

	for name, content := range map[string]string{"quick": "up", "large": large + "up"} { // in the same second, and to the same size
		file := filepath.Join(guest, name)
		was := testkit.Must(os.Stat(file))(t).ModTime()
		testkit.Check(t, errors.Join(os.WriteFile(file, []byte(content), 0o644), os.Chtimes(file, was, was)))
	}
	testkit.WriteTree(t, guest, map[string]string{"made": "made"})
	testkit.WriteTree(t, host, map[string]string{"old": "edited", "new": "edited", "kept": "edited"})
	testkit.Check(t, os.RemoveAll(host+"/gone"))

	testkit.Check(t, tarball.Write(&archive, tree.Walk(guest, ".")))
	testkit.Check(t, job.unpackOutput(&archive, ".", inputs, &JobResult{}))
	for name, want := range map[string]string{"old": "edited", "new": "edited", "kept": "edited", "quick": "up", "large": large + "up", "made": "made"} {
		if got := string(testkit.Must(os.ReadFile(filepath.Join(host, name)))(t)); got != want {
			t.Errorf("%s has %.10q, want %.10q", name, got, want)
		}
	}
	if _, err := os.Lstat(host + "/gone"); err == nil {
		t.Error("a directory that was deleted during the job is back")
	}
}

func TestTheWholeWorkingDirectoryIsAnOutputOnlyWithADir(t *testing.T) {
	for _, output := range []string{".", "./", "a/.."} {
		job := Job{Command: Command{Args: []string{"true"}}, Outputs: []string{output}}
		if job.Check() == nil {
			t.Errorf("%s was taken", output)
		}
		job.Dir = t.TempDir()
		testkit.Check(t, job.Check())
	}
}
