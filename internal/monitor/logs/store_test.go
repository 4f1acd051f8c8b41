package logs

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

const pageSize = 4096

type warnings struct {
	mu   sync.Mutex
	text string
}

func (w *warnings) add(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text += text + "\n"
}

func (w *warnings) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text
}

func openOptional(t *testing.T, home state.Home) (*Store, *warnings) {
	var warned warnings
	store := testkit.Must(OpenOptional(t.Context(), home, warned.add))(t)
	t.Cleanup(func() { testkit.Check(t, store.Close()) })
	return store, &warned
}

// soundFile is a store of a few pages of lines.
func soundFile(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "logs.db")
	store := testkit.Must(Open(t.Context(), path))(t)
	testkit.Check(t, store.insert(t.Context(), slices.Repeat([]Line{{Source: "a", Time: time.Now(), Text: strings.Repeat("x", 1000)}}, 12)))
	testkit.Check(t, store.Close())
	return testkit.Must(os.ReadFile(path))(t)
}

func homeWithDamage(t *testing.T, sound []byte, page int) state.Home {
	content := slices.Clone(sound)
	copy(content[page*pageSize:], bytes.Repeat([]byte{0xa5}, pageSize))
	return state.Home(testkit.WriteTree(t, t.TempDir(), map[string]string{"logs.db": string(content)}))
}

// use writes and reads, which may fail, and reports whether the line came back.
func use(t *testing.T, store *Store) bool {
	defer synctest.Wait()
	_ = store.insert(t.Context(), []Line{{Source: "a", Time: time.Now(), Text: "new"}})
	synctest.Wait()
	lines, _ := NewReader(store, Query{Source: "a"}).Next(t.Context())
	return slices.ContainsFunc(lines, func(line Line) bool { return line.Text == "new" })
}

func setAside(t *testing.T, home state.Home) int {
	return len(testkit.Must(filepath.Glob(filepath.Join(home.Damaged(), "*", "logs.db")))(t))
}

func TestAnyDamagedPageGetsTheFileSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sound := soundFile(t)
		for page := range len(sound) / pageSize {
			home := homeWithDamage(t, sound, page)
			store, warned := openOptional(t, home)
			use(t, store)
			if !use(t, store) || setAside(t, home) != 1 {
				t.Errorf("with page %d damaged, %d files were set aside, and it said:\n%s", page, setAside(t, home), warned)
			}
			testkit.Contains(t, warned.String(), home.Logs(), home.Damaged())
		}
	})
}

func TestAFileThatAnotherHasOpenIsNotMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sound := soundFile(t)
		home := homeWithDamage(t, sound, len(sound)/pageSize-1)
		other := testkit.Must(Open(t.Context(), home.Logs()))(t)
		store, warned := openOptional(t, home)
		_ = store.Retain(t.Context(), "a", time.Hour)
		use(t, store)
		time.Sleep(time.Minute)
		if newest, err := store.Newest(t.Context()); newest != 0 || err != nil || setAside(t, home) != 0 {
			t.Errorf("the newest line is %d (%v), and %d files were set aside", newest, err, setAside(t, home))
		}
		testkit.Contains(t, warned.String(), "going on without "+home.Logs())

		testkit.Check(t, other.Close())
		time.Sleep(time.Minute)
		if !use(t, store) || setAside(t, home) != 1 {
			t.Fatalf("it was not replaced:\n%s", warned)
		}
		if newest := testkit.Must(store.Newest(t.Context()))(t); newest <= 12 {
			t.Errorf("a reader of the old file would miss line %d", newest)
		}
		time.Sleep(2 * time.Hour)
		if lines := drain(t, NewReader(store, Query{Source: "a"})); len(lines) > 0 {
			t.Errorf("the retention was lost, and %q kept", lines)
		}
	})
}

func TestALockThatIsHeldOnlyDelaysTheLogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := state.Home(t.TempDir())
		held := testkit.Must(state.Lock(t.Context(), home.Logs()+".lock"))(t)
		store, warned := openOptional(t, home)
		testkit.Contains(t, warned.String(), home.Logs()+".lock")
		testkit.Check(t, held.Close())
		time.Sleep(time.Minute)
		if !use(t, store) || setAside(t, home) != 0 {
			t.Errorf("it said:\n%s", warned)
		}
	})
}
