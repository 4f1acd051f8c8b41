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

// Checkpoint writes the guest's memory and writable disk into dir, which must exist. The sentry lives on, whether or not this succeeds.
func (c Control) Checkpoint(ctx context.Context, dir string) error {
	return c.callWithSnapshot(ctx, "containerManager.Checkpoint", dir, os.O_RDWR|os.O_CREATE|os.O_TRUNC, saveOptions{
		Metadata:         map[string]string{"compression": "none"},
		ExcludeZeroPages: true,
		HavePagesFile:    true,
		Resume:           true,
	})
}

// Restore loads a Checkpoint into a sentry that has not been started, and lets the guest run. The files are not needed afterwards.
func (c Control) Restore(ctx context.Context, dir string) error {
	return c.callWithSnapshot(ctx, "containerManager.Restore", dir, os.O_RDONLY, restoreOptions{HavePagesFile: true})
}

// callWithSnapshot opens the snapshot's files in dir with flags, and passes them with the call.
func (c Control) callWithSnapshot(ctx context.Context, method, dir string, flags int, options any) error {
	var files []*os.File
	for _, name := range SnapshotFiles {
		file, err := os.OpenFile(filepath.Join(dir, name), flags, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	return c.call(ctx, method, options, nil, files...)
}
