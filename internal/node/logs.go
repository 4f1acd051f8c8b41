package node

import (
	"context"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

func (p *Node) openLogs(ctx context.Context) (err error) {
	if p.logStore, err = logs.OpenExpendable(ctx, p.Home, p.options.Reporter.Warning); err != nil {
		return err
	}
	p.logs = p.logStore.NewWriter(func(err error) { p.options.Reporter.Warning("logs are not being kept: " + err.Error()) })
	p.Monitor = monitor.New(monitor.Options{
		Logs:    p.logStore,
		Alarmed: p.options.Alarmed,
		Trouble: func(err error) {
			p.options.Reporter.Warning("the stored logs could not be read or tidied: " + err.Error())
		},
	})
	p.logs.Stored = p.Monitor.Notify
	p.onClose(func() error {
		p.Monitor.Close()
		p.logs.Close()
		return p.logStore.Close()
	})
	return nil
}

// Logs returns the log store, for readers. It is closed with the platform.
func (p *Node) Logs() *logs.Store { return p.logStore }
