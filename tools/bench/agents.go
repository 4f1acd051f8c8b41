//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/client"
)

// agents measures exec and fork.
func (st *stage) agents(ctx context.Context, undo *cleanup) (err error) {
	vm, _, err := launch(ctx, st.unpooled, "/")
	if err != nil {
		return err
	}
	undo.later(func() error { return terminate(ctx, vm) })
	var c container
	if st.docker != "" {
		c, err = st.dockerRun(ctx)
		undo.later(c.remove)
		if err != nil {
			return err
		}
	}

	const fromGo, command, dockers, fork, bare = "Exec, from Go", "sandpit exec", "docker exec", "fork, until it runs", "bare checkpoint and restore"
	r, err := sample(ctx, st.name+": a trivial command, and a copy", "ms", min(st.rounds, 10),
		step{fromGo, timed(func(ctx context.Context) error {
			result, err := vm.Exec(ctx, client.Command{Args: st.app.trivial})
			if err == nil && result.ExitCode != 0 {
				err = fmt.Errorf("exit code %d", result.ExitCode)
			}
			return err
		})},
		step{command, timed(func(ctx context.Context) error {
			_, err := output(st.project.Command(ctx, append([]string{"exec", "--endpoint", st.unpooled.Endpoint, vm.ID, "--"}, st.app.trivial...)...))
			return err
		})},
		when(st.docker != "", step{dockers, timed(func(ctx context.Context) error {
			_, err := st.dockerCommand(ctx, append([]string{"exec", c.name}, st.app.trivial...)...)
			return err
		})}),
		step{fork, func(ctx context.Context) (float64, error) { return timeFork(ctx, vm) }},
		when(st.bare != nil, step{bare, st.bare.timeRestore(true)}))
	r.judge(atMost(fromGo, 1.0/3, dockers), atMost(command, 0.5, dockers), atMost(fork, 1.5, bare))
	return err
}

func timeFork(ctx context.Context, vm *client.MicroVM) (float64, error) {
	began := time.Now()
	children, err := vm.Fork(ctx, client.Fork{})
	if err != nil {
		return 0, err
	}
	return since(began), terminate(ctx, children...)
}
