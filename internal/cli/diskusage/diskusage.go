// Package diskusage shows and frees the space of the state directory.
package diskusage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime/docker"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Usage is what the state directory takes.
type Usage struct {
	Dir            string `json:"directory"`
	Parts          []Part `json:"parts"`
	TotalBytes     int64  `json:"totalBytes"`
	AvailableBytes int64  `json:"availableBytes"`
}

type Part struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	// BudgetBytes is nil for what has no budget.
	BudgetBytes *int64 `json:"budgetBytes,omitempty"`
	Holds       string `json:"-"`
}

// Measure returns the size of each part of the state directory.
func Measure(ctx context.Context, home state.Home) (Usage, error) {
	budgets, err := state.ReadBudgets()
	if err != nil {
		return Usage{}, err
	}
	size := func(names ...string) (total int64) {
		for _, name := range names {
			bytes, sizeErr := fsutil.Size(filepath.Join(string(home), name))
			total, err = total+bytes, errors.Join(err, sizeErr)
		}
		return total
	}
	cache, cacheErr := (&build.Builder{Dir: home.Builder()}).CacheSize(ctx)
	usage := Usage{Dir: string(home), Parts: []Part{
		{"snapshots", size("snapshots"), &budgets.Snapshots, "dev's images and snapshots"},
		{"builder", cache, &budgets.BuildCache, "base images, layers and cache mounts"},
		{"logs", size("logs.db", "logs.db-wal"), nil, "the output of builds and MicroVMs"},
		{"sessions", size("sessions"), nil, "the files of running processes"},
		{"workspaces", size("workspaces"), nil, "dev's named MicroVMs and saves: see `sandpit disk workspaces`"},
		{"serve", size("serve"), nil, "a server's own data, which only its API deletes"},
		{"damaged", size("damaged"), &budgets.Damaged, "what was found damaged, and set aside"},
	}}
	for _, part := range usage.Parts {
		usage.TotalBytes += part.Bytes
	}
	var availableErr error
	usage.AvailableBytes, availableErr = fsutil.Available(string(home))
	return usage, errors.Join(err, cacheErr, availableErr)
}

// Freed is what a call of [Free] has done.
type Freed struct {
	Bytes     int64 `json:"freedBytes"`
	Snapshots int   `json:"snapshotsRemoved"`
	InUse     int   `json:"snapshotsInUse"`
}

// Free removes dev's snapshots that no process is using and, if asked, the
// build cache. It goes on past what it cannot remove.
func Free(ctx context.Context, home state.Home, buildCache bool) (freed Freed, err error) {
	var images dockerImages
	defer images.close()
	for _, entry := range snapshot.CacheUsage(home) {
		store := &snapshot.Store{}
		if entry.Runtime == string(node.Docker) {
			store.FreeDiskImage = func(disk string) error { return images.discard(ctx, disk) }
		}
		switch removed, removeErr := store.Evict(entry.Dir); {
		case removed:
			freed.Snapshots++
			freed.Bytes += entry.Bytes
		case removeErr == nil:
			freed.InUse++
		case !errors.Is(err, removeErr):
			err = errors.Join(err, removeErr)
		}
	}
	if _, missing := os.Stat(home.Builder()); buildCache && missing == nil {
		builder := build.Builder{Dir: home.Builder()}
		before, _ := builder.CacheSize(ctx) // Clear would fail as well
		if clearErr := builder.Clear(ctx); clearErr != nil {
			return freed, errors.Join(err, fmt.Errorf("removing the build cache: %w", clearErr))
		}
		freed.Bytes += before
	}
	return freed, err
}

// FreeDamaged removes all that has been set aside.
func FreeDamaged(home state.Home) (bytes int64, err error) {
	bytes, _ = fsutil.Size(home.Damaged()) // RemoveAll would fail as well
	if err := os.RemoveAll(home.Damaged()); err != nil {
		return 0, err
	}
	return bytes, nil
}

// dockerImages deletes the Docker images of cache entries. It connects to Docker on first use.
type dockerImages struct {
	runtime *docker.Runtime
	scratch string
	err     error
}

func (d *dockerImages) discard(ctx context.Context, disk string) error {
	if d.runtime == nil && d.err == nil {
		if err := d.connect(ctx); err != nil {
			d.err = fmt.Errorf("the Docker runtime's images are kept: %w", err)
		}
	}
	if d.err != nil {
		return d.err
	}
	d.runtime.Discard(disk)
	return nil
}

func (d *dockerImages) connect(ctx context.Context) error {
	guestInit, err := helpers.Find(helpers.Guest)
	if err != nil {
		return err
	}
	if d.scratch, err = os.MkdirTemp("", "sandpit-"); err != nil {
		return err
	}
	d.runtime, err = docker.New(ctx, docker.Options{Dir: d.scratch, Init: guestInit})
	return err
}

func (d *dockerImages) close() {
	if d.runtime != nil {
		d.runtime.Close()
	}
	os.RemoveAll(d.scratch)
}
