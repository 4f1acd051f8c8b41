package bundle

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func TestFailedTransfers(t *testing.T) {
	answer := func(status int, code string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, fmt.Sprintf("<Error><Code>%s</Code><Resource>%s</Resource></Error>", code, r.URL), status)
		}
	}
	for _, test := range []struct {
		name, want string
		isDamage   bool
		answer     http.HandlerFunc
	}{
		{"hung up", "bucket is unavailable", false, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{"silent", "stalled", false, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		{"stalled body", "stalled", false, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}},
		{"busy", "SlowDown", false, answer(503, "SlowDown")},
		{"denied", "AccessDenied", false, answer(403, "AccessDenied")},
		{"no bucket", "NoSuchBucket", false, answer(404, "NoSuchBucket")},
		{"missing", "is missing", true, answer(404, "NoSuchKey")},
		{"short", "has changed", true, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "x") }},
		{"changed", "has changed", true, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "\x01\x00\x00\x00\x00\x00\x00\x00", random(blockBytes))
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t)
			cache, id := store.newCache(t), store.putFiles(t, map[string]string{"layer": "pages"})
			if test.want == "stalled" {
				cache.transfers.stall = 100 * time.Millisecond
			}
			store.setIntercept(func(w http.ResponseWriter, r *http.Request) bool { test.answer(w, r); return true })
			dir := filepath.Join(t.TempDir(), "snapshot")
			err := cache.FetchSnapshot(t.Context(), id, dir)
			testkit.Contains(t, fmt.Sprint(err), test.want)
			if errors.Is(err, ErrDamaged) != test.isDamage || fault.Unavailable.Has(err) == test.isDamage || strings.Contains(fmt.Sprint(err), signature) {
				t.Errorf("got %v", err)
			}
			left, _ := os.ReadDir(cache.partialDir())
			if _, err := os.Stat(dir); err == nil || len(left) > 0 {
				t.Error("it left files behind")
			}
			store.setIntercept(nil)
			cache.transfers.stall = stallTimeout
			fetched(t, cache, id)
		})
	}
}

func TestARetryLeavesNothingOfTheFirstAttempt(t *testing.T) {
	store := newStore(t)
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"layer": string(zeroBlock[:]) + "pages"})
	var requests atomic.Int32
	store.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 3: // with data where the file has a hole
			fmt.Fprint(w, "\x01\x00\x00\x00\x00\x00\x00\x00", random(blockBytes))
		default:
			return false
		}
		return true
	})
	id := testkit.Must(store.newCache(t).PutSnapshot(t.Context(), dir))(t)
	checkEqual(t, filepath.Join(dir, "layer"), filepath.Join(fetched(t, store.newCache(t), id), "layer"))
	checkCount(t, "requests", &requests, 4)
}

func TestAnOutageEndsTheWholeQueue(t *testing.T) {
	store := newStore(t)
	cache := store.newCache(t)
	for range maxTransfers - 1 {
		cache.transfers.slots <- struct{}{}
	}
	var requests atomic.Int32
	store.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
		requests.Add(1)
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	const puts = 6
	var all sync.WaitGroup
	for range puts {
		dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"layer": random(9)})
		all.Go(func() {
			if _, err := cache.PutSnapshot(t.Context(), dir); !fault.Unavailable.Has(err) {
				t.Errorf("got %v", err)
			}
		})
	}
	all.Wait()
	if requests.Load() == puts*maxAttempts {
		t.Error("each put found the outage for itself")
	}
}

func TestAFetchChecksTheManifest(t *testing.T) {
	store := newStore(t)
	store.manifests["bad"] = Manifest{[]File{{Name: "snapshot/layer"}, {Name: "snapshot/../outside"}}}
	if err := store.newCache(t).FetchSnapshot(t.Context(), "bad", t.TempDir()); !fault.Invalid.Has(err) {
		t.Errorf("got %v", err)
	}
}
