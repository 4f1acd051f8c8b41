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

func (w *Worker) beginUploadLocked(r *resident) {
	if !r.uploading {
		r.uploading = true
		go w.leave(r)
	}
}

// leave tries once to hand a suspended MicroVM over. If it is still suspended afterwards, its next report tries again.
func (w *Worker) leave(r *resident) {
	var snapshot string
	err := w.withScratch(func(dir string) error {
		return r.vm.Leave(r.wanted, dir, func(ctx context.Context) (err error) {
			snapshot, err = w.upload(ctx, dir)
			return err
		})
	})
	failed := err != nil && r.vm.Status().State == engine.Suspended && !errors.Is(err, engine.ErrResumed)
	r.mu.Lock()
	isNews := failed && r.uploadErr == nil
	if r.uploadErr = nil; failed {
		r.uploadErr = err
	} else if err == nil {
		r.snapshot = snapshot
	}
	r.mu.Unlock()
	if isNews {
		w.options.Log.Warn("a snapshot cannot be stored, and is kept until it can", "microvm", r.id, "error", err)
		w.noteChange(r)
	}
	if failed {
		bounded.Sleep(w.ctx, uploadRetry)
	}
	r.mu.Lock()
	r.uploading = false
	r.mu.Unlock()
	w.noteChange(r)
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
