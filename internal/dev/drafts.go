package dev

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/node/builder"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// draftDelay keeps the copy from competing with a new version's first launch and its spares.
const draftDelay = 250 * time.Millisecond

// drafts keeps a private copy of each sandbox's latest disk, made between edits. The next build changes that copy, and
// so does not write its base again. Only one goroutine may use it.
type drafts struct {
	store *snapshot.Store
	// bySandbox is nil if no edits are watched for.
	bySandbox map[string]*draft
}

type draft struct {
	// original is the disk that is copied, and files holds the copy.
	original string
	files    snapshot.Image
	hurry    chan struct{}
	cancel   context.CancelFunc
	done     chan struct{}
}

// prepare starts to copy a sandbox's disk, in place of any earlier draft. If that fails, a build only takes longer.
func (d *drafts) prepare(sandbox, disk string) {
	if d.bySandbox == nil {
		return
	}
	d.drop(sandbox)
	files, err := d.store.NewImage()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	next := &draft{original: disk, files: files, hurry: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{})}
	d.bySandbox[sandbox] = next
	go func() {
		defer close(next.done)
		select {
		case <-time.After(draftDelay):
		case <-next.hurry:
		case <-ctx.Done():
			return
		}
		_ = builder.MakeDraft(ctx, files.Disk(), disk)
	}()
}

// await returns the path of a sandbox's draft, or "" if there is none. Finishing a copy takes less time than doing without.
func (d *drafts) await(ctx context.Context, sandbox string) string {
	current := d.bySandbox[sandbox]
	if current == nil {
		return ""
	}
	bounded.Signal(current.hurry)
	select {
	case <-current.done:
		return current.files.Disk()
	case <-ctx.Done():
		return ""
	}
}

// replaceIfUsed follows a failed build, which may have used the draft up.
func (d *drafts) replaceIfUsed(sandbox string) {
	if current := d.bySandbox[sandbox]; current != nil {
		if _, err := os.Stat(current.files.Disk()); err != nil {
			d.prepare(sandbox, current.original)
		}
	}
}

// keepOnly drops the drafts of all other sandboxes.
func (d *drafts) keepOnly(sandboxes []served) {
	for name := range d.bySandbox {
		if !slices.ContainsFunc(sandboxes, func(sandbox served) bool { return sandbox.name == name }) {
			d.drop(name)
		}
	}
}

func (d *drafts) drop(sandbox string) {
	if old := d.bySandbox[sandbox]; old != nil {
		old.cancel()
		<-old.done
		_ = os.RemoveAll(old.files.Dir) // the session's end tries again
		delete(d.bySandbox, sandbox)
	}
}
