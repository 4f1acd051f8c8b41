//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// cycles shows whether a large guest's suspends cost more as they add up.
func (s settings) cycles(ctx context.Context, undo *cleanup) error {
	// Each end is the median of a window of cycles. The early one is around the tenth.
	const skipped, window, noise = 5, 10, 1.25
	count := max(20*s.rounds, skipped+2*window)
	h, err := s.newHolder(ctx, undo)
	if err != nil {
		return err
	}
	large, err := h.save(ctx, s.heldMiB, 1)
	if err != nil {
		return err
	}
	vm, _, err := large.launch(ctx, "/")
	if err != nil {
		return err
	}

	const suspends, resumes, restores, disk = "suspend, ms", "resume, ms", "launch from its snapshot, ms", "its snapshot, MiB"
	all, before := results{}, h.writtenMiB()
	for i := range count {
		if _, err := harness.Get(ctx, vm, fmt.Sprint("/change/", i)); err != nil {
			return err
		}
		took, err := timed(func(ctx context.Context) error { return suspend(ctx, vm) })(ctx)
		if err != nil {
			return err
		}
		all.add(suspends, took)
		all.add(disk, diskMiB(h.project.Home, "/"+snapshot.SuspendedDir+"/"))
		// A resume finds the standby guest, so only a fork reads the snapshot.
		if i < skipped+window || i >= count-window {
			if took, err = timeFork(ctx, vm); err != nil {
				return err
			}
			all.add(restores, took)
		}
		if took, err = timed(func(ctx context.Context) error { return resume(ctx, vm, "/") })(ctx); err != nil {
			return err
		}
		all.add(resumes, took)
	}

	table := newTable(fmt.Sprintf("%d suspends of %d MiB, each after %d MiB have changed\tthe 10th\tthe last\tthe highest", count, s.heldMiB, changedMiB))
	ends, targets := results{}, []target(nil)
	for _, name := range []string{suspends, resumes, restores, disk} {
		early, late := "the 10th "+name, "the last "+name
		ends[early], ends[late] = all[name][skipped:][:window], all[name][len(all[name])-window:]
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\n", name, ends.median(early), ends.median(late), slices.Max(all[name]))
		targets = append(targets, atMost(late, noise, early))
	}
	err = table.Flush()
	ends.judge(targets...)
	judgeWritten("written in a mean cycle", (h.writtenMiB()-before)/float64(count), changedMiB)
	return err
}
