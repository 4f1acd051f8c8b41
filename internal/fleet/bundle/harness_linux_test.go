package bundle

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// testStore stands in for a gateway and a bucket, so that tests can count requests and spoil them. Package bundlestore tests
// the cache with real ones.
type testStore struct {
	*httptest.Server
	gets, puts atomic.Int32

	mu        sync.Mutex
	manifests map[string]Manifest
	objects   map[string][]byte
	// intercept, unless nil, reports whether it has answered.
	intercept func(http.ResponseWriter, *http.Request) bool
}

const signature = "secret-signature"

func newStore(t *testing.T) *testStore {
	s := &testStore{manifests: map[string]Manifest{}, objects: map[string][]byte{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *testStore) setIntercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

func (s *testStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	name, intercept := r.URL.Path[1:], s.intercept
	object, exists := s.objects[name]
	s.mu.Unlock()
	switch {
	case intercept != nil && intercept(w, r):
	case r.Method == http.MethodPut:
		s.puts.Add(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.objects[name] = body
	case exists:
		s.gets.Add(1)
		w.Header().Set("Content-Length", strconv.Itoa(len(object)))
		_, _ = w.Write(object)
	default:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	}
}

func (s *testStore) requests(manifest Manifest, onlyLacking bool) map[string]Request {
	requests := map[string]Request{}
	for _, file := range manifest.Files {
		for _, chunk := range file.Chunks {
			if !onlyLacking || s.objects[chunk.SHA256] == nil {
				requests[chunk.SHA256] = Request{URL: s.URL + "/" + chunk.SHA256 + "?" + signature}
			}
		}
	}
	return requests
}

func (s *testStore) Begin(_ context.Context, manifest Manifest) (Upload, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := fmt.Sprint(len(s.manifests))
	s.manifests[id] = manifest
	return Upload{id, s.requests(manifest, true)}, nil
}

func (s *testStore) Commit(context.Context, string) error { return nil }

func (s *testStore) Open(_ context.Context, id string) (Download, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Download{s.manifests[id], s.requests(s.manifests[id], false)}, nil
}

func (s *testStore) newCache(t *testing.T) *Cache {
	return testkit.Must(OpenCache(Options{Dir: t.TempDir(), BudgetBytes: 1 << 30, Store: s}))(t)
}

// putFiles stores a snapshot from another worker.
func (s *testStore) putFiles(t *testing.T, files map[string]string) string {
	return testkit.Must(s.newCache(t).PutSnapshot(t.Context(), testkit.WriteTree(t, t.TempDir(), files)))(t)
}

func fetched(t *testing.T, c *Cache, id string) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "snapshot")
	testkit.Check(t, c.FetchSnapshot(t.Context(), id, dir))
	return dir
}

func random(n int) string {
	data := make([]byte, n)
	rand.Read(data)
	return string(data)
}

func writeSparse(t *testing.T, path string, size int64, parts map[int64]string) {
	file := testkit.Must(os.Create(path))(t)
	defer file.Close()
	testkit.Check(t, file.Truncate(size))
	for offset, part := range parts {
		testkit.Must(file.WriteAt([]byte(part), offset))(t)
	}
}

func checkEqual(t *testing.T, a, b string) {
	t.Helper()
	if !bytes.Equal(testkit.Must(os.ReadFile(a))(t), testkit.Must(os.ReadFile(b))(t)) {
		t.Errorf("%s and %s differ", a, b)
	}
}

func isSameInode(t *testing.T, name, dir, other string) bool {
	return os.SameFile(testkit.Must(os.Stat(filepath.Join(dir, name)))(t), testkit.Must(os.Stat(filepath.Join(other, name)))(t))
}

func checkCount(t *testing.T, what string, count *atomic.Int32, want int32) {
	t.Helper()
	if got := count.Swap(0); got != want {
		t.Errorf("there were %d %s, want %d", got, what, want)
	}
}
