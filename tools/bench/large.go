//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	// changedMiB is what the Go app overwrites for /change: half in its memory, and half in its file.
	changedMiB = 2
	// overheadMiB is what a snapshot may write besides the changes.
	overheadMiB = 8
	// scattered is a number of pages.
	scattered = 200
)

// A holder is a dev with no spares, whose guests run the Go app and hold data.
type holder struct {
	dev     *harness.Dev
	project harness.Project
}

func (s settings) newHolder(ctx context.Context, undo *cleanup) (h holder, err error) {
	if h.project, err = s.newProject(undo, goApp, withHooks); err != nil {
		return h, err
	}
	dockerfile := harness.ScratchDockerfile + "COPY greeting /srv/\n"
	if err := fixture.WriteFiles(h.project.Dir, map[string]string{"app/Dockerfile": dockerfile, "app/greeting": "hello"}); err != nil {
		return h, err
	}
	h.dev, err = startDev(ctx, undo, h.project, "--spares", "0")
	return h, err
}

// save makes an image that holds this much memory, and a file of this size.
func (h holder) save(ctx context.Context, memoryMiB, fileMiB int) (image, error) {
	saved, err := saveAfter(ctx, h.dev, fmt.Sprint("held-", memoryMiB, "-", fileMiB), fmt.Sprint("/hold/", memoryMiB), fmt.Sprint("/store/", fileMiB))
	syscall.Sync() // or the host would write it out during the samples
	return saved, err
}

func (h holder) writtenMiB() float64 { return withGuests(h.dev, h.project).writtenMiB() }

// large compares guests that hold much memory, or a large file, with a tiny one.
func (s settings) large(ctx context.Context, undo *cleanup) error {
	h, err := s.newHolder(ctx, undo)
	if err != nil {
		return err
	}
	const tiny = "tiny"
	memory, file := fmt.Sprint(s.heldMiB, " MiB of memory"), fmt.Sprint(s.heldMiB, " MiB in a file")
	names, images := []string{tiny, memory, file}, map[string]image{}
	for i, size := range [][2]int{{1, 1}, {s.heldMiB, 1}, {1, s.heldMiB}} {
		if images[names[i]], err = h.save(ctx, size[0], size[1]); err != nil {
			return err
		}
	}

	var launches []step
	for _, name := range names {
		launches = append(launches, step{name, images[name].timeLaunch("/")})
	}
	r, err := sample(ctx, "Launch, no spare, by what the guest holds", "ms", s.rounds, launches...)
	r.judge(atMost(memory, 1.25, tiny), atMost(file, 1.25, tiny))
	if err != nil {
		return err
	}

	for _, kind := range []struct {
		title string
		take  snapshotter
	}{{"Suspend", suspendOnly}, {"Fork of a running MicroVM", forkOnce}} {
		var steps []step
		written := results{}
		for _, name := range names {
			steps = append(steps, step{name, func(ctx context.Context) (float64, error) {
				took, mib, err := h.snapshotClone(ctx, images[name], fmt.Sprint("/change/", len(written[name])), kind.take)
				written.add(name, mib)
				return took, err
			}})
		}
		title := fmt.Sprintf("%s, after %d MiB have changed", kind.title, changedMiB)
		r, err := sample(ctx, title, "ms", min(s.rounds, 10), steps...)
		r.judge(atMost(memory, 1.5, tiny), atMost(file, 1.5, tiny))
		if err != nil {
			return err
		}
		for _, name := range names {
			judgeWritten("written for "+name, written.median(name), changedMiB)
		}
	}

	_, mib, err := h.snapshotClone(ctx, images[memory], fmt.Sprint("/scatter/", scattered), suspendOnly)
	if err == nil {
		fmt.Printf("\nSuspend, after %d scattered pages of %s have changed\n", scattered, memory)
		judgeWritten("written", mib, scattered*4.0/1024)
	}
	return err
}

// A snapshotter takes a snapshot in some way, and returns any MicroVMs that it has made.
type snapshotter func(context.Context, *client.MicroVM) ([]*client.MicroVM, error)

func suspendOnly(ctx context.Context, vm *client.MicroVM) ([]*client.MicroVM, error) {
	return nil, suspend(ctx, vm)
}

func forkOnce(ctx context.Context, vm *client.MicroVM) ([]*client.MicroVM, error) {
	return vm.Fork(ctx, client.Fork{})
}

// snapshotClone measures the snapshot of a new clone, which has answered one request. It leaves no MicroVM behind.
func (h holder) snapshotClone(ctx context.Context, from image, path string, take snapshotter) (ms, writtenMiB float64, err error) {
	vm, _, err := from.launch(ctx, path)
	if err != nil {
		return 0, 0, err
	}
	before := h.writtenMiB()
	time.Sleep(pause)
	began := time.Now()
	made, err := take(ctx, vm)
	ms = since(began)
	writtenMiB = h.writtenMiB() - before
	return ms, writtenMiB, errors.Join(err, terminate(ctx, append(made, vm)...))
}

func judgeWritten(name string, mib, changed float64) {
	if mib <= 0 {
		fmt.Printf("  The MiB %s are unknown, since the temporary directory is not on a disk.\n", name)
		return
	}
	judgeSize(name, mib, changed+overheadMiB)
}
