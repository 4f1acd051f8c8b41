//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
)

// together does n things at once.
func together(n int, do func(i int) error) error {
	failures := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { failures[i] = do(i) })
	}
	all.Wait()
	return errors.Join(failures...)
}

func (st *stage) burst(ctx context.Context, _ *cleanup) error {
	const n, ours = 100, "sandpit, no spares"
	r, err := sample(ctx, fmt.Sprintf("%s: %d launches at once, until all have answered", st.name, n), "ms", min((st.rounds+9)/10, 3),
		step{ours, func(ctx context.Context) (float64, error) {
			vms, began := make([]*client.MicroVM, n), time.Now()
			if err := together(n, func(i int) (err error) { vms[i], _, err = launch(ctx, st.unpooled, "/"); return err }); err != nil {
				return 0, err
			}
			return since(began), terminate(ctx, vms...)
		}},
		when(st.docker != "", step{dockerRun, func(ctx context.Context) (float64, error) {
			containers, began := make([]container, n), time.Now()
			err := together(n, func(i int) (err error) { containers[i], err = st.dockerRun(ctx); return err })
			return since(began), errors.Join(err, together(n, func(i int) error { return containers[i].remove() }))
		}}))
	r.judge(atMost(ours, 0.2, dockerRun))
	return err
}

func (st *stage) endpoint(ctx context.Context, undo *cleanup) (err error) {
	vm, _, err := launch(ctx, st.unpooled, "/")
	if err != nil {
		return err
	}
	undo.later(func() error { return terminate(ctx, vm) })
	g, err := st.restoreHere(ctx, undo)
	if err != nil {
		return err
	}
	direct := &http.Transport{
		MaxIdleConnsPerHost: connections,
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return g.Dial(ctx, engine.DefaultPort) },
	}
	const proxied, unproxied = "through the endpoint", "with no proxy"
	r, err := sample(ctx, fmt.Sprintf("%s: %d connections", st.name, connections), "requests a second", min(st.rounds, 5),
		step{proxied, rate(vm.Transport(engine.DefaultPort))}, step{unproxied, rate(direct)})
	r.judge(atLeast(proxied, 0.7, unproxied))
	return err
}

// restoreHere makes a guest from dev's snapshot, in this process.
func (st *stage) restoreHere(ctx context.Context, undo *cleanup) (runtime.Guest, error) {
	cgroups, _ := cgroup.Open() // as dev's guest has, or has not
	rt, err := gvisor.New(ctx, gvisor.Options{
		Cgroups: cgroups,
		Dir:     filepath.Join(st.project.Home, "direct"), Runsc: filepath.Join(st.programs, helpers.Runsc), Init: filepath.Join(st.programs, helpers.Guest),
	})
	if err != nil {
		return nil, err
	}
	undo.later(rt.Close)
	disks, _ := filepath.Glob(filepath.Join(st.project.Home, "snapshots", "*", "*", "disk"))
	if len(disks) == 0 {
		return nil, errors.New("dev has stored no snapshot")
	}
	g, err := rt.Restore(ctx, runtime.Spec{Disk: disks[0]}, filepath.Join(filepath.Dir(disks[0]), "snapshot"))
	if err != nil {
		return nil, err
	}
	undo.later(func() error { g.Stop(); return nil })
	return g, g.Activate(ctx, runtime.Attachment{Print: func(runtime.Line) {}})
}

const connections = 16

func rate(transport http.RoundTripper) func(context.Context) (float64, error) {
	return func(context.Context) (float64, error) {
		var answered atomic.Int64
		app, began := &http.Client{Transport: transport}, time.Now()
		err := together(connections, func(int) error {
			for ; time.Since(began) < time.Second; answered.Add(1) {
				if err := discard(app.Get("http://app/")); err != nil {
					return err
				}
			}
			return nil
		})
		return float64(answered.Load()) / time.Since(began).Seconds(), err
	}
}

// discard reads a reply, which must be a 200.
func discard(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
