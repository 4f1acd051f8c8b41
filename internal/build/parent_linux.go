package build

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
)

// AddParent gives the context in dir the files of an earlier build's disk, for [buildspec.FromParent].
func AddParent(ctx context.Context, dir, disk string) error {
	image, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer image.Close()
	file, err := os.OpenFile(filepath.Join(dir, buildspec.ParentFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	return cmp.Or(erofs.WriteTar(ctx, buffered, image), buffered.Flush(), file.Close())
}
