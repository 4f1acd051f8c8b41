package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxUploads is how many snapshots go to the bucket at a time.
	maxUploads = 8
	// uploadRetry is the pause after an upload has failed.
	uploadRetry = 2 * time.Second
)

// uploadReason is what callers are told of a MicroVM that stays SUSPENDING. It is empty for nil.
func uploadReason(err error) string {
	if err == nil {
		return ""
	}
	reason := "The MicroVM's snapshot cannot be stored for now, so it is kept on its worker."
	if known, ok := errors.AsType[*fault.Error](err); ok {
		reason += " " + known.Message
	}
	return reason
}

func (w *Worker) beginUploadLocked(t *resident) {
	if !t.uploading {
		t.uploading = true
		go w.leave(t)
	}
}

// leave tries once to hand a suspended MicroVM over. If it is still suspended afterwards, its next report tries again.
func (w *Worker) leave(t *resident) {
	var snapshot string
	err := w.withScratch(func(dir string) error {
		return t.vm.Leave(t.wanted, dir, func(ctx context.Context) (err error) {
			snapshot, err = w.upload(ctx, dir)
			return err
		})
	})
	failed := err != nil && t.vm.Status().State == engine.Suspended && !errors.Is(err, engine.ErrResumed)
	t.mu.Lock()
	isNews := failed && t.uploadErr == nil
	if t.uploadErr = nil; failed {
		t.uploadErr = err
	} else if err == nil {
		t.snapshot = snapshot
	}
	t.mu.Unlock()
	if isNews {
		w.options.Log.Warn("a snapshot cannot be stored, and is kept until it can", "microvm", t.id, "error", err)
		w.noteChange(t)
	}
	if failed {
		bounded.Sleep(t.wanted, uploadRetry)
	}
	t.mu.Lock()
	t.uploading = false
	t.mu.Unlock()
	w.noteChange(t)
}

// copyOut stores a MicroVM's memory and disk for a fork or a save.
func (w *Worker) copyOut(ctx context.Context, vm *engine.MicroVM) (snapshot string, owesResume bool, err error) {
	err = w.withScratch(func(dir string) (err error) {
		if owesResume, err = vm.CopyTo(ctx, dir); err == nil {
			snapshot, err = w.upload(ctx, dir)
		}
		return err
	})
	return snapshot, owesResume, err
}

func (w *Worker) upload(ctx context.Context, dir string) (string, error) {
	select {
	case w.uploads <- struct{}{}:
		defer func() { <-w.uploads }()
		return w.cache.PutSnapshot(ctx, dir)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// withScratch gives use the path of a directory that does not exist yet.
func (w *Worker) withScratch(use func(dir string) error) error {
	scratch, err := w.node.Snapshots.NewImage()
	if err != nil {
		return err
	}
	defer func() { _ = scratch.Remove() }() // or the next process does
	return use(scratch.Snapshot().Dir)
}
