package store

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/state/sqlite"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	dbFile, logFile, indexFile, markFile = "records.db", "records.db-wal", "records.db-shm", "commits-of-records"
	pageBytes                            = 4096
)

// files are those of a directory, by name.
type files map[string]string

func filesIn(t *testing.T, dir string) files {
	found := files{}
	for _, entry := range testkit.Must(os.ReadDir(dir))(t) {
		found[entry.Name()] = string(testkit.Must(os.ReadFile(filepath.Join(dir, entry.Name())))(t))
	}
	return found
}

func (f files) with(name, content string) files {
	f = maps.Clone(f)
	f[name] = content
	return f
}

func (f files) without(names ...string) files {
	f = maps.Clone(f)
	maps.DeleteFunc(f, func(name, _ string) bool { return slices.Contains(names, name) })
	return f
}

func (f files) write(t *testing.T) (path string) {
	return filepath.Join(testkit.WriteTree(t, t.TempDir(), f), dbFile)
}

// inspect also checks that nothing is touched.
func (f files) inspect(t *testing.T, expectRecords bool) ([]string, error) {
	t.Helper()
	path := f.write(t)
	contents, err := Inspect(t.Context(), path, expectRecords)
	if after := filesIn(t, filepath.Dir(path)); !maps.Equal(after, f) {
		t.Errorf("the files were changed, and are now %v", slices.Sorted(maps.Keys(after)))
	}
	return testkit.Must(Records[string](&contents, "note"))(t), err
}

// serve stores the notes from first to last, and returns the files as a kill and as a clean stop leave them.
func (f files) serve(t *testing.T, first, last int, text string) (killed, stopped files) {
	path := f.write(t)
	s := testkit.Must(OpenExclusive(t.Context(), path))(t)
	for i := first; i <= last; i++ {
		testkit.Check(t, TableOf[string](s, "note").Put(fmt.Sprint(i), strings.Repeat(text, 300)))
	}
	killed = filesIn(t, filepath.Dir(path))
	testkit.Check(t, s.Close())
	return killed, filesIn(t, filepath.Dir(path))
}

func TestInspect(t *testing.T) {
	_, old := files{}.serve(t, 1, 20, "old")
	_, newer := old.serve(t, 1, 3, "new")
	killed, stopped := newer.serve(t, 20, 21, "end")
	_, another := files{}.serve(t, 1, 30, "its")
	log := killed[logFile]

	for name, test := range map[string]struct {
		files files
		// want is part of the error, or empty if the store is whole.
		want string
	}{
		"stopped":                 {stopped, ""},
		"killed":                  {killed, ""},
		"with no mark":            {killed.without(markFile), ""},
		"with an empty mark":      {killed.with(markFile, ""), ""},
		"with a damaged mark":     {killed.with(markFile, strings.Repeat("x", 28)), ""},
		"with a mark that lags":   {killed.with(markFile, old[markFile]), ""},
		"missing":                 {stopped.without(dbFile), "records.db is missing"},
		"empty":                   {stopped.with(dbFile, ""), "records.db is empty"},
		"empty beside its log":    {killed.with(dbFile, ""), "records.db is empty"},
		"all gone":                {files{}, "records.db is missing"},
		"cut short":               {stopped.with(dbFile, stopped[dbFile][:3*pageBytes]), "records.db is damaged"},
		"an older copy":           {stopped.with(dbFile, old[dbFile]), "older copy"},
		"older, under a new log":  {killed.with(dbFile, old[dbFile]), "records.db is damaged, or does not go with"},
		"another's":               {stopped.with(dbFile, another[dbFile]), "not the database"},
		"with no log":             {killed.without(logFile), "records.db-wal is missing"},
		"with an empty log":       {killed.with(logFile, ""), "records.db-wal is empty"},
		"with a short log":        {killed.with(logFile, log[:len(log)-1]), "records.db-wal is cut short"},
		"with a damaged log":      {killed.with(logFile, "x"+log[1:]), "records.db-wal is cut short or damaged"},
		"with one letter changed": {stopped.with(dbFile, strings.Replace(stopped[dbFile], "end", "and", 1)), "checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			notes, err := test.files.inspect(t, true)
			if test.want != "" {
				testkit.Contains(t, fmt.Sprint(err), test.want)
			} else if err != nil || len(notes) != 21 {
				t.Errorf("got %d notes, and %v", len(notes), err)
			}
		})
	}
}

func TestAStoreOfTheFirstRelease(t *testing.T) {
	path := files{}.write(t)
	var killed files
	for _, notes := range []int{1, 2} { // so that the database is not empty without its log
		db := testkit.Must(sqlite.Open(t.Context(), path, migrations))(t)
		testkit.Must(db.Exec("INSERT INTO records VALUES ('note', ?, '\"old\"')", notes))(t)
		killed = filesIn(t, filepath.Dir(path))
		testkit.Check(t, db.Close())
	}
	_, upgraded := killed.serve(t, 2, 2, "new")
	for _, f := range []files{killed, killed.without(indexFile), killed.with(indexFile, strings.Repeat("x", 200)), upgraded.without(markFile)} {
		if notes, err := f.inspect(t, true); err != nil || len(notes) != 2 {
			t.Errorf("got %d notes, and %v", len(notes), err)
		}
	}
	for want, f := range map[string]files{
		"records.db-wal is missing":   killed.without(logFile),
		"records.db-wal is cut short": killed.with(logFile, killed[logFile][:len(killed[logFile])-1]),
		"older copy":                  upgraded.with(dbFile, killed[dbFile]),
	} {
		_, err := f.inspect(t, true)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestAStoreThatWasNeverUsedIsWhole(t *testing.T) {
	killed, stopped := files{}.serve(t, 1, 0, "")
	for _, f := range []files{{}, {dbFile: ""}, killed, stopped} {
		if _, err := f.inspect(t, false); err != nil {
			t.Error(err)
		}
		if _, err := f.inspect(t, true); err == nil {
			t.Errorf("%v passed for a store with records", slices.Collect(maps.Keys(f)))
		}
	}
}

func TestEachDamagedPageIsFoundAndTheRestCanBeKept(t *testing.T) {
	_, stopped := files{}.serve(t, 1, 20, "old")
	salvaged := 0
	for at := 0; at < len(stopped[dbFile]); at += pageBytes {
		content := []byte(stopped[dbFile])
		copy(content[at:], bytes.Repeat([]byte{0xa5}, pageBytes))
		damaged := stopped.with(dbFile, string(content))
		notes, err := damaged.inspect(t, true)
		testkit.Contains(t, fmt.Sprint(err), "records.db is damaged")

		path := damaged.write(t)
		contents, _ := Inspect(t.Context(), path, true)
		testkit.Check(t, contents.Replace(t.Context(), path, func(old []string) error {
			return errors.Join(os.Remove(old[0]), os.Remove(MarkFile(path)))
		}))
		if kept, err := filesIn(t, filepath.Dir(path)).inspect(t, false); err != nil || len(kept) != len(notes) {
			t.Errorf("%d of %d notes were kept: %v", len(kept), len(notes), err)
		}
		if len(notes) == 16 { // a page holds four
			salvaged++
		}
	}
	if salvaged != 5 {
		t.Errorf("the notes on both sides of a page were kept for %d pages of 5", salvaged)
	}
}

// The first release is such a program.
func TestChangesByAnotherProgramAreNoDamage(t *testing.T) {
	_, stopped := files{}.serve(t, 1, 3, "old")
	path := stopped.write(t)
	db := testkit.Must(sql.Open("sqlite", path))(t)
	testkit.Must(db.Exec("DELETE FROM records WHERE key = '2'"))(t)
	testkit.Check(t, db.Close())
	edited := filesIn(t, filepath.Dir(path))
	_, later := edited.serve(t, 1, 1, "new")
	for _, f := range []files{edited, later} {
		if notes, err := f.inspect(t, true); err != nil || len(notes) != 2 {
			t.Errorf("got %d notes, and %v", len(notes), err)
		}
	}
}

func TestStoringWhatIsThereWritesNothing(t *testing.T) {
	_, stopped := files{}.serve(t, 1, 3, "old")
	if killed, _ := stopped.serve(t, 1, 3, "old"); killed[logFile] != "" || killed[indexFile] != "" {
		t.Errorf("the log has %d bytes, and its index %d", len(killed[logFile]), len(killed[indexFile]))
	}
}

func TestAReplacementThatWasCutShortIsFinished(t *testing.T) {
	_, older := files{}.serve(t, 1, 3, "old")
	_, stopped := older.serve(t, 4, 4, "new")
	var killed files
	path := stopped.with(dbFile, older[dbFile]).write(t)
	contents, _ := Inspect(t.Context(), path, true)
	_ = contents.Replace(t.Context(), path, func(old []string) error {
		testkit.Check(t, os.Remove(old[0]))
		killed = filesIn(t, filepath.Dir(path))
		return errors.New("the rest cannot be moved")
	})
	for _, f := range []files{killed, killed.without(markFile), filesIn(t, filepath.Dir(path))} {
		path := f.write(t)
		contents, fault := Inspect(t.Context(), path, false)
		testkit.Check(t, contents.Replace(t.Context(), path, func([]string) error { return os.RemoveAll(MarkFile(path)) }))
		if notes, err := filesIn(t, filepath.Dir(path)).inspect(t, false); fault == nil || err != nil || len(notes) != 3 {
			t.Errorf("after %v, got %d notes, and %v", fault, len(notes), err)
		}
	}
	if _, later := killed.with(dbFile, stopped[dbFile]).serve(t, 5, 5, "end"); later[dbFile+".new"] != "" {
		t.Error("the replacement outlasts the return of the right file")
	}
}
