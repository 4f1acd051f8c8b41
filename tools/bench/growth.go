//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	hog = "github.com/sandpit/sandpit/internal/testkit/hog"
	// ping is a request that allocates nothing.
	ping = "/memory/0"
)

// growth shows how the times of a first snapshot grow with what a guest holds, and with its image.
func (s settings) growth(ctx context.Context, undo *cleanup) (err error) {
	project, err := s.newProject(undo, hog, noHooks)
	if err != nil {
		return err
	}
	dev, err := startDev(ctx, undo, project, "--spares", "0")
	if err != nil {
		return err
	}
	table := newTable("A guest that holds more, in ms (one sample each)\tsuspend\tlaunch from that snapshot\tresume from disk")
	perUnit, linear := results{}, []target(nil)
	for _, load := range []struct {
		resource, unit string
		amounts        []int
	}{{"memory", "MiB of memory", []int{64, 256, 1024}}, {"synced", "MiB in a file", []int{64, 256, 1024}}, {"files", "small files", []int{1000, 4000, 16000}}} {
		for _, amount := range load.amounts {
			vm, reply, err := launch(ctx, dev, fmt.Sprint("/", load.resource, "/", amount))
			if err != nil || reply != "got all" {
				return fmt.Errorf("taking %d %s: %s %w", amount, load.unit, reply, err)
			}
			times, err := timeSnapshots(ctx, vm)
			if err != nil {
				return err
			}
			fmt.Fprintf(table, "%d %s\t%.0f\t%.0f\t%.0f\n", amount, load.unit, times[0], times[1], times[2])
			perUnit[perUnitAt(amount, load.unit)] = []float64{(times[0] + times[1] + times[2]) / float64(amount)}
		}
		linear = append(linear, atMost(perUnitAt(slices.Max(load.amounts), load.unit), 1, perUnitAt(slices.Min(load.amounts), load.unit)))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	perUnit.judge(linear...)
	return s.imageSize(ctx, undo, dev)
}

func perUnitAt(amount int, unit string) string {
	return fmt.Sprint("time for each of ", amount, " ", unit)
}

func timeSnapshots(ctx context.Context, vm *client.MicroVM) (times [3]float64, err error) {
	if times[0], err = timed(func(ctx context.Context) error { return suspend(ctx, vm) })(ctx); err != nil {
		return times, err
	}
	time.Sleep(untilOnDisk)
	if times[1], err = timeFork(ctx, vm); err != nil {
		return times, err
	}
	times[2], err = timed(func(ctx context.Context) error { return resume(ctx, vm, ping) })(ctx)
	return times, errors.Join(err, terminate(ctx, vm))
}

func (s settings) imageSize(ctx context.Context, undo *cleanup, small *harness.Dev) error {
	project, err := s.newProject(undo, hog, noHooks)
	if err != nil {
		return err
	}
	artifact := filepath.Join(project.Dir, "app")
	ballast, err := os.Create(filepath.Join(artifact, "ballast"))
	if err != nil {
		return err
	}
	_, err = io.CopyN(ballast, rand.NewChaCha8([32]byte{}), 512<<20)
	if err := errors.Join(err, ballast.Close(), os.WriteFile(filepath.Join(artifact, "Dockerfile"), []byte(harness.ScratchDockerfile+"COPY ballast /\n"), 0o644)); err != nil {
		return err
	}
	large, err := startDev(ctx, undo, project, "--spares", "0")
	if err != nil {
		return err
	}
	r, err := sample(ctx, "Launch, no spare, by the size of the image", "ms", min(s.rounds, 10), step{"8 MiB", imageOf(small).timeLaunch(ping)}, step{"520 MiB", imageOf(large).timeLaunch(ping)})
	r.judge(atMost("520 MiB", 1.2, "8 MiB")) // no effect, within the noise
	return err
}
