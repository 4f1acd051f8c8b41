package stream_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r *rig) upload(ctx context.Context, path string, content io.Reader) error {
	return r.SendFiles(ctx, guest.FileRequest{Transfer: guest.WriteFile, Path: path}, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: "file", Kind: tree.File, Size: -1}, content)
	})
}

func (r *rig) download(ctx context.Context, path string, into io.Writer) error {
	return r.CallFiles(ctx, guest.FileRequest{Transfer: guest.ReadFile, Path: path}, func(_ tree.Entry, content io.Reader) error {
		_, err := io.Copy(into, content)
		return err
	})
}

// endless gives and takes any number of bytes, and does something once some have passed.
type endless struct {
	passed int
	midway func()
}

func (e *endless) Read(p []byte) (int, error) { return e.Write(p) }

func (e *endless) Write(p []byte) (int, error) {
	if e.passed += len(p); e.passed > 1<<20 && e.midway != nil {
		e.midway()
		e.midway = nil
	}
	return len(p), nil
}

// hugeFile is more than all buffers hold, and takes no room.
func hugeFile(t *testing.T) string {
	path := filepath.Join(testkit.WriteTree(t, t.TempDir(), map[string]string{"huge": ""}), "huge")
	testkit.Check(t, os.Truncate(path, 1<<30))
	return path
}

func TestFilesGoBothWays(t *testing.T) {
	r := newRig(t, engine.Launch{AutoResume: true})
	path, sent := filepath.Join(t.TempDir(), "file"), randomBytes(3<<20+1)
	r.suspend()
	testkit.Check(t, r.upload(t.Context(), path, bytes.NewReader(sent)))
	var got bytes.Buffer
	if err := r.download(t.Context(), path, &got); err != nil || !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("got %d other bytes: %v", got.Len(), err)
	}
	testkit.Check(t, r.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.Remove, Path: path}, nil))
	wantMissing(t, r.download(t.Context(), path, io.Discard), guest.MissingPath)

	from, to := testkit.WriteTree(t, t.TempDir(), map[string]string{"a/b": "b", "\xff": "odd", "skipped": ""}), t.TempDir()
	tooLongForAHeader := append(slices.Repeat([]string{strings.Repeat("x", 100)}, 50), "skipped")
	var names []string
	testkit.Check(t, r.SendFiles(t.Context(), guest.FileRequest{Transfer: guest.WriteTree, Path: to}, func(sink tree.Sink) error {
		return r.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.ReadTree, Path: from + "/.", Exclude: tooLongForAHeader}, func(e tree.Entry, content io.Reader) error {
			names = append(names, e.Name)
			return sink(e, content)
		})
	}))
	if copied, err := os.ReadFile(filepath.Join(to, "\xff")); string(copied) != "odd" || len(names) != 4 {
		t.Errorf("copied %q, with %q: %v", names, copied, err)
	}
}

func TestEachSideOfATransferCanRefuse(t *testing.T) {
	r := newRig(t, engine.Launch{})
	dir := t.TempDir()
	// These would have the call repeated, if they reached the route.
	wantError(t, r.upload(t.Context(), dir+"/file", iotest.ErrReader(engine.ErrClosed)), engine.ErrClosed)
	own := &guest.Failure{Message: "the sink's own"}
	err := r.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.ReadFile, Path: hugeFile(t)}, func(tree.Entry, io.Reader) error {
		return errors.Join(own, engine.ErrMoved)
	})
	wantError(t, err, own)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("a failed upload left %v", left)
	}
	failure, ok := errors.AsType[*guest.Failure](r.upload(t.Context(), dir+"/", &endless{}))
	if !ok || !strings.Contains(failure.Message, "names a directory") {
		t.Errorf("the guest's refusal became %v", failure)
	}
	r.suspend()
	wantError(t, r.upload(t.Context(), dir+"/file", nil), engine.ErrNotRunning)
	r.terminate()
	wantEnded(t, r.download(t.Context(), dir, nil), false)
}

func TestATransferThatIsCutSaysWhy(t *testing.T) {
	transfers := map[string]func(*rig, context.Context, *endless) error{
		"download": func(r *rig, ctx context.Context, e *endless) error { return r.download(ctx, hugeFile(r.t), e) },
		"upload":   func(r *rig, ctx context.Context, e *endless) error { return r.upload(ctx, r.t.TempDir()+"/file", e) },
	}
	for name, transfer := range transfers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, engine.Launch{})
			wantError(t, transfer(r, t.Context(), &endless{midway: r.pause}), engine.ErrInterrupted)
			wantError(t, transfer(r, t.Context(), &endless{midway: r.move}), engine.ErrInterrupted)
			wantError(t, transfer(r, t.Context(), &endless{midway: r.restart}), runtime.ErrCut)
			ctx, leave := context.WithCancel(t.Context())
			wantError(t, transfer(r, ctx, &endless{midway: leave}), context.Canceled)
			r.awaitNoCalls()
			wantEnded(t, transfer(r, t.Context(), &endless{midway: r.terminate}), true)
		})
	}
}

// watch returns once the watch is in place. Its await skips events until the wanted one.
func (r *rig) watch(ctx context.Context, dir string) (await func(guest.FileEvent), wait func() error) {
	batches := make(chan []guest.FileEvent, 100)
	wait = inBackground(func() error {
		defer close(batches)
		return r.WatchFiles(ctx, guest.FileRequest{Transfer: guest.Watch, Path: dir}, func(events []guest.FileEvent) error {
			batches <- events
			return nil
		})
	})
	if first := <-batches; len(first) > 0 {
		r.t.Fatalf("the watch began with %v", first)
	}
	return func(want guest.FileEvent) {
		r.t.Helper()
		for batch := range batches {
			if len(batch) == 0 {
				r.t.Error("the watch began again")
			} else if slices.Contains(batch, want) {
				return
			}
		}
		r.t.Fatalf("the watch ended before %v: %v", want, wait())
	}, wait
}

func TestAWatchOutlastsEveryDisruption(t *testing.T) {
	r, dir := newRig(t, engine.Launch{}), t.TempDir()
	await, wait := r.watch(t.Context(), dir)
	for i, disrupt := range r.disruptions() {
		disrupt()
		await(guest.FileEvent{Change: guest.Lost})
		name := strings.Repeat("x", i+1)
		testkit.WriteTree(t, dir, map[string]string{name: ""})
		await(guest.FileEvent{Change: guest.Created, Path: name})
	}
	r.terminate()
	wantEnded(t, wait(), true)
}

func TestAWatchThatHasBegunResumesNothing(t *testing.T) {
	r := newRig(t, engine.Launch{AutoResume: true})
	ctx, leave := context.WithCancel(t.Context())
	_, wait := r.watch(ctx, t.TempDir())
	r.suspend()
	r.stopWorker()
	r.awaitNoCalls()
	r.adopt()
	testkit.Eventually(t, "it waits at the new worker", func() bool { return r.calls.Load() == 1 })
	leave()
	wantError(t, wait(), context.Canceled)
	r.awaitNoCalls()
	if state := r.vm.Status().State; state != engine.Suspended {
		t.Errorf("the watch left it %s", state)
	}
}
