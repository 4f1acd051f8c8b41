//go:build linux

package vm

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/runtime/vm/testdata/pattern"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// store names one of the two that the app in testdata has.
type store string

const (
	inMemory store = "memory"
	inFile   store = "file"
	// Only the first checkedBytes of each store are modelled, since an emulated guest is slow to read them.
	checkedBytes, storeBytes = 8 << 20, 32 << 20
)

// family is the guests that descend from one snapshot, in which the stores are zeros.
type family struct {
	runtime *Runtime
	spec    runtime.Spec
	root    string
}

// contents is what the stores should hold.
type contents struct{ memory, file []byte }

func (c contents) clone() contents { return contents{slices.Clone(c.memory), slices.Clone(c.file)} }

// saved is a snapshot, and modelled a running guest, each with its contents.
type (
	saved struct {
		dir string
		contents
	}
	modelled struct {
		*runtimetest.Running
		contents
		t     *testing.T
		guest *Guest
	}
)

func (f family) first(t *testing.T) *modelled {
	return f.restore(t, saved{f.root, contents{make([]byte, checkedBytes), make([]byte, checkedBytes)}})
}

// restore also checks the new guest.
func (f family) restore(t *testing.T, s saved) *modelled {
	t.Helper()
	g := testkit.Must(f.runtime.Restore(t.Context(), f.spec, s.dir))(t)
	m := &modelled{runtimetest.Activate(t, g), s.clone(), t, g.(*Guest)}
	m.check()
	return m
}

// restart hands the guest to a new runtime, which remembers nothing of it.
func (m *modelled) restart() {
	m.t.Helper()
	m.guest.Detach()
	rt := testkit.Must(New(m.t.Context(), m.guest.runtime.options))(m.t)
	m.t.Cleanup(rt.Close)
	g := testkit.Must(rt.Adopt(m.t.Context(), m.guest.ID()))(m.t)
	m.Running, m.guest = runtimetest.Activate(m.t, g), g.(*Guest)
}

func (m *modelled) write(to store, at, length, seed int) {
	m.t.Helper()
	m.Must(http.MethodPost, "/write", fmt.Sprintln(to, at, length, seed))
	model := m.memory
	if to == inFile {
		model = m.file
	}
	pattern.Fill(model[min(at, checkedBytes):min(at+length, checkedBytes)], at, seed)
}

func (m *modelled) check() {
	m.t.Helper()
	table := crc32.MakeTable(crc32.Castagnoli)
	want := fmt.Sprint(crc32.Checksum(m.memory, table), crc32.Checksum(m.file, table), nil)
	if got := m.Must(http.MethodPost, "/checksums", fmt.Sprint(checkedBytes)); got != want {
		m.t.Fatalf("the checksums of its memory and its file are %s, want %s", got, want)
	}
}

// snapshot lets the guest run on.
func (m *modelled) snapshot() saved {
	m.t.Helper()
	s := saved{m.t.TempDir(), m.clone()}
	testkit.Check(m.t, m.guest.Snapshot(m.t.Context(), s.dir))
	testkit.Check(m.t, m.guest.Continue(m.t.Context()))
	m.Client.CloseIdleConnections()
	return s
}

// shares reports whether a file of the snapshot is also one of the other's.
func (s saved) shares(t *testing.T, other saved, name string) bool {
	theirs, err := os.Stat(filepath.Join(other.dir, name))
	return err == nil && os.SameFile(testkit.Must(os.Stat(filepath.Join(s.dir, name)))(t), theirs)
}

// bytesBeyond is the space that the snapshot takes beside the other.
func (s saved) bytesBeyond(t *testing.T, other saved) (bytes int64) {
	for _, entry := range testkit.Must(os.ReadDir(s.dir))(t) {
		if !s.shares(t, other, entry.Name()) {
			bytes += testkit.Must(fsutil.Size(filepath.Join(s.dir, entry.Name())))(t)
		}
	}
	return bytes
}

func flipByte(t *testing.T, path string, at int64) {
	t.Helper()
	file, one := testkit.Must(os.OpenFile(path, os.O_RDWR, 0))(t), make([]byte, 1)
	defer file.Close()
	testkit.Must(file.ReadAt(one, at))(t)
	testkit.Must(file.WriteAt([]byte{^one[0]}, at))(t)
}
