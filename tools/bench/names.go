//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// names compares finding one MicroVM among 100 with finding it among as many as a server may have.
// It uses serve, since dev gives each MicroVM a port.
func (s settings) names(ctx context.Context, undo *cleanup) error {
	const few, many = 100, engine.MaxMicroVMs
	var steps, views []step
	for _, count := range []int{few, many} {
		server, console, err := s.serveWithNames(ctx, undo, count)
		if err != nil {
			return err
		}
		byName := func(ctx context.Context) error {
			_, err := server.Find(ctx, "wanted")
			return err
		}
		byLabel := func(ctx context.Context) error {
			found, err := server.Search(ctx, client.Search{Labels: map[string]string{"team": "red", "user": "wanted"}})
			if err == nil && len(found) != 1 {
				err = fmt.Errorf("the labels found %d MicroVMs", len(found))
			}
			return err
		}
		steps = append(steps, step{fmt.Sprint("by name, of ", count), hundredTimes(byName)}, step{fmt.Sprint("by label, of ", count), hundredTimes(byLabel)})
		views = append(views, dashboardSteps(server, console, count)...)
	}
	r, err := sample(ctx, "Finding a MicroVM 100 times", "ms", s.rounds, steps...)
	r.judge(atMost(steps[2].name, 1.25, steps[0].name), atMost(steps[3].name, 1.25, steps[1].name))
	if err != nil {
		return err
	}
	r, err = sample(ctx, "Showing MicroVMs", "ms", s.rounds, views...)
	r.judge(atMost(views[2].name, 0.25, views[3].name))
	return err
}

func hundredTimes(call func(context.Context) error) func(context.Context) (float64, error) {
	return timed(func(ctx context.Context) (err error) {
		for range 100 {
			err = errors.Join(err, call(ctx))
		}
		return err
	})
}

// serveWithNames starts a server with that many suspended MicroVMs. Each has a name, and a label that all share.
// It also returns what the server has printed.
func (s settings) serveWithNames(ctx context.Context, undo *cleanup, count int) (_ *client.Client, console string, err error) {
	project, err := s.newProject(undo, hog, "service: bench\nprovider: { name: aws }\n"+noHooks)
	if err != nil {
		return nil, "", err
	}
	server, err := harness.Start(project.Command(ctx, "serve", "--listen", "127.0.0.1:0", "--no-auth", "--spares", "0", "--terminate-on-stop", "--accept-no-limits"))
	if err != nil {
		return nil, "", err
	}
	undo.later(server.Interrupt)
	endpoint, err := server.AwaitReady(ctx)
	if err == nil {
		_, err = output(project.Command(ctx, "deploy", "--endpoint", endpoint))
	}
	if err != nil {
		return nil, "", err
	}
	c, err := client.Connect(ctx, endpoint)
	if err != nil {
		return nil, "", err
	}
	var parent *client.MicroVM
	for _, user := range []string{"wanted", "other"} {
		parent, err = c.Launch(ctx, client.Launch{Image: "bench-app-dev", Name: user, Labels: map[string]string{"team": "red", "user": user}})
		if err != nil {
			return nil, "", err
		}
		if err := errors.Join(parent.Suspend(ctx), parent.Await(ctx, client.Suspended)); err != nil {
			return nil, "", err
		}
	}
	for i := range count - 2 {
		if _, err := parent.Fork(ctx, client.Fork{Suspended: true, Name: fmt.Sprint("fork", i)}); err != nil {
			return nil, "", err
		}
	}
	return c, server.Stderr.String(), nil
}
