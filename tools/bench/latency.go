//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandpit/sandpit/client"
)

// untilOnDisk is longer than a standby guest is kept.
const untilOnDisk = 3500 * time.Millisecond

const dockerRun, bareRestore = "docker run", "bare runsc restore"

func (st *stage) latency(ctx context.Context, undo *cleanup) (err error) {
	var paused container
	if st.docker != "" {
		paused, err = st.dockerRun(ctx)
		undo.later(paused.remove)
		if err != nil {
			return err
		}
	}
	var vm *client.MicroVM
	suspended := make([]*client.MicroVM, st.rounds)
	for i := range suspended {
		if suspended[i], _, err = launch(ctx, st.unpooled, "/"); err != nil {
			return err
		}
		if err := suspend(ctx, suspended[i]); err != nil {
			return err
		}
	}
	time.Sleep(untilOnDisk)

	const spare, noSpare, quick, fromDisk, unpause = "launch, spare ready", "launch, no spare", "resume, soon", "resume from disk", "docker unpause"
	r, err := sample(ctx, st.name+": to the first reply", "ms", st.rounds,
		step{spare, timed(func(ctx context.Context) (err error) { vm, _, err = launch(ctx, st.pooled, "/"); return err })},
		step{"suspend", timed(func(ctx context.Context) error { return suspend(ctx, vm) })},
		step{quick, timed(func(ctx context.Context) error { return resume(ctx, vm, "/") })},
		step{"terminate", timed(func(ctx context.Context) error { return terminate(ctx, vm) })},
		step{noSpare, imageOf(st.unpooled).timeLaunch("/")},
		step{fromDisk, func(ctx context.Context) (float64, error) {
			vm, suspended = suspended[0], suspended[1:]
			took, err := timed(func(ctx context.Context) error { return resume(ctx, vm, "/") })(ctx)
			return took, errors.Join(err, terminate(ctx, vm))
		}},
		when(st.bare != nil, step{bareRestore, st.bare.timeRestore(false)}),
		when(st.docker != "", step{dockerRun, st.timeDockerRun}),
		when(st.docker != "", step{unpause, func(ctx context.Context) (float64, error) { return st.timeUnpause(ctx, paused) }}),
		when(st.docker != "", step{"docker version, for its command's share", timed(func(ctx context.Context) error {
			_, err := st.dockerCommand(ctx, "version")
			return err
		})}),
	)
	r.judge(atLeast(dockerRun, st.app.spareSpeedup, spare), atLeast(dockerRun, 5, noSpare), atMost(noSpare, 1.2, bareRestore),
		atMost(quick, 0.5, unpause), atMost(fromDisk, 1.2, bareRestore), atMost("terminate", 0.25, dockerRun))
	return err
}

func (st *stage) timeDockerRun(ctx context.Context) (float64, error) {
	began := time.Now()
	c, err := st.dockerRun(ctx)
	return since(began), errors.Join(err, c.remove())
}

func (st *stage) timeUnpause(ctx context.Context, c container) (float64, error) {
	if _, err := st.dockerCommand(ctx, "pause", c.name); err != nil {
		return 0, err
	}
	time.Sleep(pause)
	began := time.Now()
	if _, err := st.dockerCommand(ctx, "unpause", c.name); err != nil {
		return 0, err
	}
	err := c.awaitReply(ctx)
	return since(began), err
}

// edit must come last, since it stops the second dev, which would also rebuild.
func (st *stage) edit(ctx context.Context, _ *cleanup) error {
	if err := st.unpooled.Interrupt(); err != nil {
		return err
	}
	const ours, dockers = "sandpit dev", "docker build and run"
	r, err := sample(ctx, st.name+": from an edit to the first reply that shows it", "ms", min(st.rounds, 5),
		step{ours, st.timeEdit},
		when(st.docker != "", step{dockers, func(ctx context.Context) (float64, error) {
			time.Sleep(time.Second) // for dev's new spares
			built, err := timed(st.dockerBuild)(ctx)
			if err != nil {
				return 0, err
			}
			ran, err := st.timeDockerRun(ctx)
			return built + ran, err
		}}))
	r.judge(atMost(ours, 1, dockers))
	return err
}

func (st *stage) timeEdit(ctx context.Context) (float64, error) {
	const done = "rebuilt in"
	greeting, before := fmt.Sprint(time.Now().UnixNano()), strings.Count(st.pooled.Stderr.String(), done)
	began := time.Now()
	if err := errors.Join(os.WriteFile(filepath.Join(st.artifact(), "greeting"), []byte(greeting), 0o644), st.pooled.Await(ctx, done, before+1)); err != nil {
		return 0, err
	}
	vm, reply, err := launch(ctx, st.pooled, "/")
	if err != nil {
		return 0, err
	}
	if reply != greeting {
		err = errors.New("the old version answered")
	}
	return since(began), errors.Join(err, terminate(ctx, vm))
}
