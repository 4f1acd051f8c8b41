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

// answerTimeout must be less than the door's own timeout, after which it answers in the network's stead. Tests shorten it.
var answerTimeout = 8 * time.Second

// checkAnswers finds out whether a restored guest's network works. It dials port 0, on which nothing can listen, so the app
// notices nothing. That also has the kernel fault in the code that a launch will need.
//
// gVisor spreads connections over a queue for each CPU, by a hash. That of February 2026 could restore a single
// queue dead, so the kernel of another build gets enough probes to reach them all.
func (g *Guest) checkAnswers(ctx context.Context) error {
	probes := 1
	if g.makeup.Programs != g.runtime.programs.id {
		probes = probesPerCPU * max(g.makeup.CPUs, 2)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(probesAtOnce)
	for range probes {
		group.Go(func() error {
			ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, fmt.Errorf("the restored guest's network did not answer within %s", answerTimeout))
			defer cancel()
			// Any other failure is an answer, or the end of the guest, which Done reports.
			if _, err := g.sandbox.Dial(ctx, 0); errors.Is(err, context.Cause(ctx)) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
