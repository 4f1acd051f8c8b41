//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// probesPerCPU leaves about one chance in 3,000 that a given TCP queue gets no probe.
	probesPerCPU = 8
	probesAtOnce = 4
)

// probeTimeout must be less than the port forwarder's connect timeout, whose error would count as an answer. Tests shorten it.
var probeTimeout = 8 * time.Second

// checkNetwork finds out whether a restored guest's network works. It dials port 0, on which nothing can listen, so
// the app notices nothing. That also makes gVisor fault in the code that a launch will need.
//
// gVisor spreads connections over a queue for each CPU, by a hash. The gVisor of February 2026 could leave one queue
// dead after a restore, so a gVisor from another build gets enough probes to reach every queue.
func (g *Guest) checkNetwork(ctx context.Context) error {
	probes := 1
	if g.config.Programs != g.runtime.programs.id {
		probes = probesPerCPU * max(g.config.CPUs, 2)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(probesAtOnce)
	for range probes {
		group.Go(func() error {
			ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("the restored guest's network did not answer within %s", probeTimeout))
			defer cancel()
			// Any other failure is an answer, or the end of the guest, which Done reports.
			if _, err := g.sentry.Dial(ctx, 0); errors.Is(err, context.Cause(ctx)) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
