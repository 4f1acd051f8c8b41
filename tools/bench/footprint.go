//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/client"
)

// untilTrimmed is longer than a guest keeps the memory that starting took, and than Node waits to shrink its heap.
const untilTrimmed = 12 * time.Second

// footprint measures the memory and CPU of idle guests. sandpit's figures include the growth of the dev process.
func (st *stage) footprint(ctx context.Context, undo *cleanup) (err error) {
	const n, watch = 10, 3 * time.Second
	ours := func() processes { return guestsOf(st.project) }
	spares, dev := ours(), processOf(st.unpooled.Cmd.Process.Pid)
	memoryBefore, sparesCPU := spares.memoryMiB()+dev.memoryMiB(), spares.cpuPercent(time.Second)

	vms := make([]*client.MicroVM, n)
	for i := range vms {
		if vms[i], _, err = launch(ctx, st.unpooled, "/"); err != nil {
			return err
		}
	}
	undo.later(func() error { return terminate(ctx, vms...) })
	time.Sleep(untilTrimmed)
	all := append(ours(), dev...)
	memory, cpu := results{"sandpit": {(all.memoryMiB() - memoryBefore) / n}}, results{"sandpit": {all.cpuPercent(watch) / n}}
	if err := together(n, func(i int) error { return suspend(ctx, vms[i]) }); err != nil {
		return err
	}
	time.Sleep(untilOnDisk)
	left := len(ours()) - len(spares)

	if st.bare != nil {
		var bare processes
		for range n {
			id, err := st.bare.restore(ctx)
			undo.later(func() error { return st.bare.remove(id) })
			if err != nil {
				return err
			}
			bare = append(bare, processesNaming(id)...)
		}
		time.Sleep(untilTrimmed)
		memory["bare runsc"], cpu["bare runsc"] = []float64{bare.memoryMiB() / n}, []float64{bare.cpuPercent(watch) / n}
	}

	table := newTable(fmt.Sprintf("%s: each of %d idle guests\tMiB\t%% of a core", st.name, n))
	for _, name := range []string{"sandpit", "bare runsc"} {
		if memory[name] != nil {
			fmt.Fprintf(table, "%s\t%.1f\t%.3f\n", name, memory[name][0], cpu[name][0])
		}
	}
	err = table.Flush()
	memory.judge(atMost("sandpit", 1.15, "bare runsc"))
	fmt.Printf("  The spares use %.3f%% of a core. The %d, once suspended, have %d processes.\n", sparesCPU, n, left)
	return err
}
