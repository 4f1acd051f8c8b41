//go:build linux

package main

import (
	"context"
	"fmt"

	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// writes measures a clone's first write to the memory that it shares, beside its second. The app times both.
func (s settings) writes(ctx context.Context, undo *cleanup) error {
	h, err := s.newHolder(ctx, undo)
	if err != nil {
		return err
	}
	large, err := h.save(ctx, s.heldMiB, 1)
	if err != nil {
		return err
	}
	table := newTable(fmt.Sprintf("Writes to a clone's %d MiB\tfirst\tsecond\tMiB that the clone grows by", s.heldMiB))
	for _, write := range []struct {
		title, path string
		// scale turns the app's milliseconds into the title's unit.
		scale float64
	}{
		{fmt.Sprintf("each of %d scattered pages, in µs", scattered), fmt.Sprint("/scatter/", scattered), 1000.0 / scattered},
		{"all of it, in ms", "/rewrite/1", 1},
	} {
		r := results{}
		for range min(s.rounds, 3) {
			vm, _, err := large.launch(ctx, "/")
			if err != nil {
				return err
			}
			before := guestsOf(h.project).memoryMiB()
			for _, turn := range []string{"first", "second"} {
				took, err := number(harness.Get(ctx, vm, write.path))
				if err != nil {
					return err
				}
				r.add(turn, took*write.scale)
			}
			r.add("grown", guestsOf(h.project).memoryMiB()-before)
			if err := terminate(ctx, vm); err != nil {
				return err
			}
		}
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.0f\n", write.title, r.median("first"), r.median("second"), r.median("grown"))
	}
	return table.Flush()
}
