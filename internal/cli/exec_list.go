package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
)

func (a *app) listCommands(ctx context.Context, vm *client.MicroVM, asJSON bool) error {
	commands, err := vm.Commands(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		rows := make([]wire.CommandStatus, len(commands))
		for i, c := range commands {
			rows[i] = wire.CommandStatus{ID: c.ID, Args: c.Args, TTY: c.TTY, StartedAt: c.StartedAt, Running: c.Running, TimedOut: c.TimedOut, OutputBytes: c.OutputBytes}
			if !c.Running {
				rows[i].ExitCode = &c.ExitCode
			}
		}
		encoder := json.NewEncoder(a.Out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rows)
	}
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	table := []string{"ID\tSTATE\tAGE\tCOMMAND"}
	for _, c := range commands {
		state := fmt.Sprint("exited ", c.ExitCode)
		if c.Running {
			state = "running"
		} else if c.TimedOut {
			state = "timed out"
		}
		age := time.Since(c.StartedAt).Round(time.Second)
		table = append(table, fmt.Sprintf("%s\t%s\t%s\t%.100s", oneLine(c.ID), state, age, oneLine(strings.Join(c.Args, " "))))
	}
	return a.printTable(table)
}
