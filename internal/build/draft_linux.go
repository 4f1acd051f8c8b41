package build

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const indexSuffix = ".index"

// A draft only saves time, so it is made only where this many of its size would fit, beyond the reserve.
const roomInDrafts = 4

// MakeDraft copies a disk that was built with [Request.Indexed] to a new file, for a later build's [Request.Draft].
// It only reads disk, which guests may be using. After a failure there is no draft, and a build simply takes longer.
func MakeDraft(ctx context.Context, draft, disk string) error {
	index, err := erofs.LoadIndex(disk + indexSuffix)
	if err != nil {
		return err
	}
	if free, err := fsutil.Available(filepath.Dir(draft)); err == nil && free < reserveBytes+roomInDrafts*index.Checksum.Bytes {
		return errors.New("there is too little room for a copy of the disk")
	}
	if err := index.Copy(ctx, draft, disk); err != nil {
		return err
	}
	// The index comes last, since a draft is not used without one.
	if err := index.Save(draft + indexSuffix); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return nil
}
