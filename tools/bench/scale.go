//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/client"
)

// scale compares a server that has 10 MicroVMs with one that has 200 running and 2,000 suspended.
func (s settings) scale(ctx context.Context, undo *cleanup) (err error) {
	const few, running, suspended, perFork = 10, 200, 2000, 50
	project, err := s.newProject(undo, hog, noHooks)
	if err != nil {
		return err
	}
	dev, err := startDev(ctx, undo, project, "--spares", "0")
	if err != nil {
		return err
	}
	var vms []*client.MicroVM
	fill := func(to int) error {
		for len(vms) < to {
			batch := make([]*client.MicroVM, few)
			if err := together(few, func(i int) (err error) { batch[i], _, err = launch(ctx, dev, ping); return err }); err != nil {
				return err
			}
			vms = append(vms, batch...)
		}
		return nil
	}
	measure := func(title string) (results, error) {
		time.Sleep(untilTrimmed)
		return sample(ctx, title, "ms", s.rounds, step{"launch, no spare", imageOf(dev).timeLaunch(ping)},
			step{"GetMicrovm", timed(func(ctx context.Context) error { _, err := vms[0].State(ctx); return err })})
	}

	if err := fill(few); err != nil {
		return err
	}
	before, err := measure(fmt.Sprintf("With %d MicroVMs", few))
	if err := errors.Join(err, fill(running)); err != nil {
		return err
	}
	// Forks share their files, where as many real suspends would need tens of gigabytes.
	for range suspended / perFork {
		if _, err := vms[0].Fork(ctx, client.Fork{Count: perFork, Suspended: true}); err != nil {
			return err
		}
	}
	after, err := measure(fmt.Sprintf("With %d running and %d suspended", running, suspended))
	if err != nil {
		return err
	}
	for _, name := range []string{"launch, no spare", "GetMicrovm"} {
		results{name: after[name], "with 10": before[name]}.judge(atMost(name, 1.5, "with 10"))
	}
	all := withGuests(dev, project)
	fmt.Printf("  Idle, they and dev take %.0f MiB and %.1f%% of a core.\n", all.memoryMiB(), all.cpuPercent(3*time.Second))
	return nil
}
