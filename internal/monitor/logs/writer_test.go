package logs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// promptly fails the test if work hangs.
func promptly(t *testing.T, what string, work func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(9 * time.Second): // less than SQLite waits for a lock
		t.Fatal(what, "hangs")
	}
}

func numbered(count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprint(i))
	}
	return texts
}

func writeTexts(writer *Writer, microVM string, texts []string) {
	for _, text := range texts {
		writer.Write(Line{Source: "a", MicroVM: microVM, Time: time.Now(), Text: text})
	}
}

func TestAnothersLockHoldsUpNoOneAndLosesNothing(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "logs.db")
	store, want := open(t, path), numbered(10_000)
	other := testkit.Must(sql.Open("sqlite", path+"?_txlock=immediate"))(t)
	defer other.Close()
	lock := testkit.Must(other.BeginTx(t.Context(), nil))(t)

	writer := store.NewWriter(func(error) {})
	defer writer.Close()
	defer func() { _ = lock.Rollback() }()
	promptly(t, "Write", func() { writeTexts(writer, "vm", want) })
	reader := NewReader(store, Query{Source: "a"})
	got := drain(t, reader)
	testkit.Check(t, lock.Rollback())
	testkit.Eventually(t, "the lines are stored", func() bool {
		got = append(got, drain(t, reader)...)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Errorf("got %d lines, or out of order", len(got))
	}
}

// disk stands in for a store. It takes a batch in 50 ms, unless it is stuck or has a fault.
type disk struct {
	mu     sync.Mutex
	stuck  chan struct{}
	fault  error
	texts  map[string][]string // by MicroVM
	errors []string
}

func withDisk(t *testing.T, test func(*testing.T, *disk, *Writer)) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{texts: map[string][]string{}}
		test(t, d, NewWriter(d.insert, func(err error) { d.do(func() { d.errors = append(d.errors, err.Error()) }) }))
	})
}

func (d *disk) do(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	work()
}

func (d *disk) insert(batch []Line) (err error) {
	time.Sleep(50 * time.Millisecond)
	if d.stuck != nil {
		<-d.stuck
	}
	d.do(func() {
		err = d.fault
		for i := 0; err == nil && i < len(batch); i++ {
			d.texts[batch[i].MicroVM] = append(d.texts[batch[i].MicroVM], batch[i].Text)
		}
	})
	return err
}

// megabytes returns lines that each take that much of the queue.
func megabytes(count int) []string {
	return slices.Repeat([]string{strings.Repeat("x", 1<<20-queuedLineBytes)}, count)
}

func TestABurstLargerThanTheQueueLosesNothing(t *testing.T) {
	withDisk(t, func(t *testing.T, d *disk, w *Writer) {
		want := slices.Concat(megabytes(200), numbered(20_000))
		writeTexts(w, "vm", want)
		w.Close()
		if !slices.Equal(d.texts["vm"], want) || len(d.errors) > 0 {
			t.Errorf("%d lines were stored, with the errors %q", len(d.texts["vm"]), d.errors)
		}
	})
}

func TestAFailingStoreLosesOnlyWhatHasNoRoomAndSaysSo(t *testing.T) {
	withDisk(t, func(t *testing.T, d *disk, w *Writer) {
		d.fault = errors.New("the disk is full")
		began := time.Now()
		writeTexts(w, "flood", megabytes(100))
		writeTexts(w, "quiet", []string{"kept"})
		writeTexts(w, "second", megabytes(100))
		if waited := time.Since(began); waited > stallTimeout+StoredWithin {
			t.Errorf("Write waited %s", waited)
		}
		time.Sleep(time.Hour)
		d.do(func() { d.fault = nil })
		time.Sleep(time.Minute)
		w.Close()

		kept := 0
		for _, microVM := range []string{"flood", "second"} {
			texts := d.texts[microVM]
			kept += len(texts) - 1
			testkit.Contains(t, texts[len(texts)-1], fmt.Sprint(100-(len(texts)-1), " lines were dropped here"))
		}
		if kept != maxQueuedBytes>>20-1 || !slices.Equal(d.texts["quiet"], []string{"kept"}) {
			t.Errorf("%d MiB were kept, and %q", kept, d.texts["quiet"])
		}
		if want := []string{"the disk is full", errQueueFull.Error()}; !slices.Equal(d.errors, want) {
			t.Errorf("the errors were %q", d.errors)
		}
	})
}

func TestOnesBacklogDoesNotDelayAnothersLines(t *testing.T) {
	withDisk(t, func(t *testing.T, d *disk, w *Writer) {
		defer w.Close()
		for _, text := range numbered(100_000) {
			w.WriteNow(Line{Source: "a", MicroVM: "stopping", Text: text})
		}
		time.Sleep(StoredWithin)
		writeTexts(w, "quiet", numbered(100))
		time.Sleep(StoredWithin)
		d.do(func() {
			if quiet, other := len(d.texts["quiet"]), len(d.texts["stopping"]); quiet != 100 || other == 100_000 {
				t.Errorf("%d of the later lines are stored, and %d of the backlog", quiet, other)
			}
		})
	})
}

func TestCloseGivesUpOnAStuckStore(t *testing.T) {
	withDisk(t, func(t *testing.T, d *disk, w *Writer) {
		d.stuck = make(chan struct{})
		writeTexts(w, "vm", numbered(10_000))
		w.Close()
		if want := []string{"the last 10000 lines could not be stored before the stop"}; !slices.Equal(d.errors, want) {
			t.Errorf("the errors were %q", d.errors)
		}
		close(d.stuck)
		<-w.done
	})
}

func TestStuckCallsAreGivenUpAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store Store
		stuck, began := make(chan struct{}), time.Now()
		call := func(context.Context) (int, error) { <-stuck; return 1, nil }
		for range 2 * maxAbandoned {
			if _, err := await(t.Context(), &store, call); !errors.Is(err, errNoAnswer) {
				t.Fatalf("got %v", err)
			}
		}
		if waited := time.Since(began); waited != maxAbandoned*callTimeout {
			t.Errorf("the calls waited %s", waited)
		}
		close(stuck)
		synctest.Wait()
		if got, err := await(t.Context(), &store, call); got != 1 {
			t.Errorf("once the disk answers, a call gets %v", err)
		}
	})
}

func TestNothingIsHeldOfMicroVMsWhoseLinesAreStored(t *testing.T) {
	withDisk(t, func(t *testing.T, _ *disk, w *Writer) {
		defer w.Close()
		for _, microVM := range numbered(100) {
			for _, text := range megabytes(1) { // of which some are dropped
				w.WriteNow(Line{Source: "a", MicroVM: microVM, Text: text})
			}
		}
		time.Sleep(time.Minute)
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.queue.authors) != 0 || w.queue.bytes != 0 {
			t.Errorf("%d authors are held, with %d bytes", len(w.queue.authors), w.queue.bytes)
		}
	})
}
