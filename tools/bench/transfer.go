//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// transfer shows whether the server's memory grows with what passes through it.
func (s settings) transfer(ctx context.Context, undo *cleanup) (err error) {
	project, err := s.newProject(undo, probe.Package, noHooks)
	if err != nil {
		return err
	}
	dev, err := startDev(ctx, undo, project, "--spares", "0")
	if err != nil {
		return err
	}
	vm, _, err := launch(ctx, dev, "/state")
	if err != nil {
		return err
	}
	app := &http.Client{Transport: vm.Transport(engine.DefaultPort)}

	table := newTable("Transfers, in MiB/s\tendpoint, in\tout\tfile, in\tout\tdev's peak MiB")
	for _, size := range []int64{64 << 20, 1 << 30} {
		fmt.Fprintf(table, "%d MiB", size>>20)
		for _, move := range []func(context.Context) error{
			func(context.Context) error {
				return discard(app.Post("http://app/echo", "", io.LimitReader(zeros{}, size)))
			},
			func(context.Context) error { return discard(app.Get(fmt.Sprint("http://app/bytes?n=", size))) },
			func(ctx context.Context) error { return vm.WriteFile(ctx, "/big", io.LimitReader(zeros{}, size), 0) },
			func(ctx context.Context) error {
				file, err := vm.OpenFile(ctx, "/big")
				if err != nil {
					return err
				}
				defer file.Close()
				_, err = io.CopyN(io.Discard, file, size)
				return err
			},
		} {
			took, err := timed(move)(ctx)
			if err != nil {
				return err
			}
			fmt.Fprintf(table, "\t%.0f", float64(size>>20)*1000/took)
		}
		fmt.Fprintf(table, "\t%.0f\n", field(processOf(dev.Cmd.Process.Pid)[0]+"/status", "VmHWM"))
	}
	return table.Flush()
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
