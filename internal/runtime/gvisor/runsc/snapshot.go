//go:build linux

package runsc

import (
	"context"
	"os"
	"path/filepath"
)

// SnapshotFiles are a snapshot's parts, in the order in which gVisor takes them.
var SnapshotFiles = []string{"checkpoint.img", "pages_meta.img", "pages.img"}

type saveOptions struct {
	Metadata         map[string]string `json:"metadata"`
	ExcludeZeroPages bool              `json:"app_mf_exclude_committed_zero_pages"`
	HavePagesFile    bool              `json:"have_pages_file"`
	Resume           bool
}

type restoreOptions struct {
	HavePagesFile bool
}

// Checkpoint writes the guest's memory and writable disk into dir, which must
// exist. The sandbox lives on, whether or not this succeeds.
func (c Control) Checkpoint(ctx context.Context, dir string) error {
	files, err := openSnapshot(dir, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer closeAll(files)
	return c.call(ctx, "containerManager.Checkpoint", saveOptions{
		Metadata:         map[string]string{"compression": "none"},
		ExcludeZeroPages: true,
		HavePagesFile:    true,
		Resume:           true,
	}, nil, files...)
}

// Restore loads a Checkpoint into a sandbox that has not been started, and
// lets the guest run. The files are not needed afterwards.
func (c Control) Restore(ctx context.Context, dir string) error {
	files, err := openSnapshot(dir, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer closeAll(files)
	return c.call(ctx, "containerManager.Restore", restoreOptions{HavePagesFile: true}, nil, files...)
}

func openSnapshot(dir string, flags int) ([]*os.File, error) {
	var files []*os.File
	for _, name := range SnapshotFiles {
		file, err := os.OpenFile(filepath.Join(dir, name), flags, 0o600)
		if err != nil {
			closeAll(files)
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
