//go:build linux

package main

import "context"

// job measures one command in a fresh MicroVM, with no dev and a snapshot that an earlier run has left.
func (st *stage) job(ctx context.Context, _ *cleanup) error {
	run := func(ctx context.Context) error {
		_, err := output(st.project.Command(ctx, append([]string{"run", st.tag, "--"}, st.app.trivial...)...))
		return err
	}
	if err := run(ctx); err != nil { // which takes the image from Docker
		return err
	}
	const ours, dockers = "sandpit run IMAGE", "docker run --rm"
	r, err := sample(ctx, st.name+": a trivial job, from start to exit", "ms", st.rounds,
		step{ours, timed(run)},
		step{dockers, timed(func(ctx context.Context) error {
			_, err := st.dockerCommand(ctx, append([]string{"run", "--rm", st.tag}, st.app.trivial...)...)
			return err
		})})
	r.judge(atMost(ours, 1, dockers))
	return err
}
