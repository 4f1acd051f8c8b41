package gateway

import (
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const queuedAlarms = 1000

// passOnAlarms runs until Close. Every gateway evaluates every alarm, and the first to record a change reports it.
func (g *Gateway) passOnAlarms(changes <-chan monitor.AlarmChange) {
	for {
		select {
		case change := <-changes:
			first, err := g.Logs.FirstToReport(g.ctx, change)
			for errors.Is(err, database.ErrDown) && bounded.Sleep(g.ctx, time.Second) {
				first, err = g.Logs.FirstToReport(g.ctx, change)
			}
			if g.warn("recording a change of an alarm", err); first {
				g.options.Alarmed(change)
			}
		case <-g.ctx.Done():
			return
		}
	}
}
