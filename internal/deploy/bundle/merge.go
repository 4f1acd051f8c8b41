package bundle

import (
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/artifact"
)

// zipWith writes a zip of files and added, which lie at its top and replace any of the same name.
// It joins two zips that package artifact wrote, so the result is as reproducible as they are.
func zipWith(ctx context.Context, w io.Writer, files *artifact.Files, added map[string][]byte) error {
	scratch, err := os.MkdirTemp("", "sandpit-zip-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	kept, ours := *files, artifact.Files{Root: scratch}
	kept.Entries = slices.DeleteFunc(slices.Clone(files.Entries), func(entry artifact.Entry) bool { return added[entry.Path] != nil })
	for _, name := range slices.Sorted(maps.Keys(added)) {
		if err := os.WriteFile(filepath.Join(scratch, name), added[name], 0o600); err != nil {
			return err
		}
		ours.Entries = append(ours.Entries, artifact.Entry{Path: name, Mode: 0o644, Size: int64(len(added[name]))})
	}
	archive := zip.NewWriter(w)
	for _, part := range []*artifact.Files{&kept, &ours} {
		if err := copyEntries(ctx, archive, part, scratch); err != nil {
			return err
		}
	}
	return archive.Close()
}

// copyEntries goes through a file in scratch, since an artifact may be larger than memory.
func copyEntries(ctx context.Context, to *zip.Writer, files *artifact.Files, scratch string) error {
	file, err := os.CreateTemp(scratch, "part-")
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(io.MultiWriter(interruptible{ctx}, file))
	if err = files.WriteZip(buffered); err == nil {
		err = buffered.Flush()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	from, err := zip.OpenReader(file.Name())
	if err != nil {
		return err
	}
	defer from.Close()
	for _, entry := range from.File {
		if err := to.Copy(entry); err != nil {
			return err
		}
	}
	return nil
}
