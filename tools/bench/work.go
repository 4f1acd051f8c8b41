//go:build linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/client"
)

//go:embed apps/python/work.py
var workScript string

// work compares jobs that time themselves, in a guest and in a container.
func (st *stage) work(ctx context.Context, undo *cleanup) error {
	vm, _, err := launch(ctx, st.unpooled, "/")
	if err != nil {
		return err
	}
	undo.later(func() error { return terminate(ctx, vm) })
	c, err := st.dockerRun(ctx)
	undo.later(c.remove)
	if err != nil {
		return err
	}
	inGuest := func(job string) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) {
			var printed strings.Builder
			_, err := vm.Exec(ctx, client.Command{Args: []string{"python3", "-c", workScript, job}, Stdout: &printed, Stderr: &printed})
			return number(printed.String(), err)
		}
	}
	inDocker := func(job string) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) {
			return number(st.dockerCommand(ctx, "exec", c.name, "python3", "-c", workScript, job))
		}
	}
	_, guestErr := inGuest("prepare")(ctx)
	_, dockerErr := inDocker("prepare")(ctx)
	if err := errors.Join(guestErr, dockerErr); err != nil {
		return err
	}

	var steps []step
	var targets []target
	for _, job := range []struct {
		name, title string
		bound       float64
	}{{"compute", "computing", 1.2}, {"imports", "Python imports", 3}, {"processes", "200 processes", 3}, {"unpack", "unpacking 5,000 files", 3}} {
		dockers := job.title + " in Docker"
		steps = append(steps, step{job.title, inGuest(job.name)}, step{dockers, inDocker(job.name)})
		targets = append(targets, atMost(job.title, job.bound, dockers))
	}
	r, err := sample(ctx, "Work inside a guest", "ms", min(st.rounds, 5), steps...)
	r.judge(targets...)
	return err
}

// number reads the figure that a guest has measured.
func number(text string, err error) (float64, error) {
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil {
		return 0, fmt.Errorf("expected a number, but got: %s", text)
	}
	return value, nil
}
