//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/runtime/vm"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// vm measures that runtime by itself, with no spares, on a guest of the default size.
func (s settings) vm(ctx context.Context, _ *cleanup) error {
	tools, err := vm.FindTools(ctx, filepath.Join(s.programs, helpers.Guest))
	if err != nil {
		fmt.Printf("\nThe vm runtime is left out: %v\n", err)
		return nil
	}
	defer tools.Close()
	dir, err := os.MkdirTemp("", "sandpit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	in := func(name string) string { return filepath.Join(dir, name) }
	title := "vm, with KVM"
	noKVM := tools.TryKVM(ctx, in("guests"), in("trial"), true)
	if noKVM != nil {
		title = "vm, emulated"
	}
	rt, err := vm.New(ctx, vm.Options{Dir: in("guests"), Tools: tools, KVM: noKVM == nil})
	if err != nil {
		return err
	}
	defer rt.Close()
	defer vm.Clear(in("guests")) //nolint:errcheck // only a failed measure leaves any
	spec := runtime.Spec{Disk: in("disk"), App: guest.App{Args: []string{"/app"}}, Size: runtime.Size{MemoryMiB: 8192, CPUs: 4, DiskGiB: 8}}
	if err := errors.Join(fixture.BuildStatic(probe.Package, in("root/app")), erofs.Write(ctx, spec.Disk, in("root")), os.Mkdir(in("snapshot"), 0o700)); err != nil {
		return err
	}
	boot := func() (runtime.Guest, error) { return rt.Start(ctx, spec) }
	launch := func() (runtime.Guest, error) { return rt.Restore(ctx, spec, in("snapshot")) }
	first, err := firstReply(ctx, boot)
	if err != nil {
		return err
	}
	err = first.(runtime.Savable).Snapshot(ctx, in("snapshot"))
	first.Stop()
	if err != nil {
		return err
	}

	latency := func(start func() (runtime.Guest, error)) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) {
			began := time.Now()
			g, err := firstReply(ctx, start)
			if err == nil {
				defer g.Stop()
			}
			return since(began), err
		}
	}
	r, err := sample(ctx, title+": to the first reply", "ms", min(s.rounds, 5), step{"cold boot", latency(boot)}, step{"launch", latency(launch)})
	r.judge(atLeast("cold boot", 8, "launch"))
	if err != nil {
		return err
	}
	memory := func(clones int) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) {
			for range clones {
				g, err := firstReply(ctx, launch)
				if err != nil {
					return 0, err
				}
				defer g.Stop()
			}
			return processesNaming(in("guests")).residentMiB(), nil
		}
	}
	r, err = sample(ctx, title+": memory when idle", "MiB", 1, step{"one clone", memory(1)}, step{"ten clones", memory(10)})
	r.judge(atMost("ten clones", 3, "one clone"))
	return err
}

// firstReply returns a guest whose app has answered.
func firstReply(ctx context.Context, start func() (runtime.Guest, error)) (runtime.Guest, error) {
	g, err := start()
	if err != nil {
		return nil, err
	}
	app := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return g.Dial(ctx, 8080)
	}}}
	if err = g.Activate(ctx, runtime.Attachment{}); err == nil {
		for err = runtime.ErrRefused; errors.Is(err, runtime.ErrRefused); time.Sleep(5 * time.Millisecond) {
			err = discard(app.Get("http://app/state"))
		}
	}
	if err != nil {
		g.Stop()
	}
	return g, err
}

// residentMiB counts, once each, the pages that the processes have mapped, those of files too, and their page tables.
func (p processes) residentMiB() (total float64) {
	for _, dir := range p {
		total += field(dir+"/smaps_rollup", "Pss") + field(dir+"/status", "VmPTE")
	}
	return total
}
