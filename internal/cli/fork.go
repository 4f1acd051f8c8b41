package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
)

func newFork(a *app) *cobra.Command {
	var where targetFlags
	var fork client.Fork
	cmd := &cobra.Command{
		Use:   "fork ID",
		Short: "Copy a MicroVM's memory and disk into new MicroVMs, and print their ids",
		Long: `Fork makes new MicroVMs from a running or suspended one, which continues. Each has
the parent's processes, files, settings and labels, and its own endpoint, lifetime
and run hook. AWS and the docker runtime cannot do this.`,
		Example: `  sandpit fork 3f9c2a71 --count 4
  checkpoint=$(sandpit fork 3f9c2a71 --suspended)`,
		Args: needs("the id of one MicroVM", cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, ids []string) error { return a.fork(cmd.Context(), where, ids[0], fork) },
	}
	flags := cmd.Flags()
	flags.IntVarP(&fork.Count, "count", "n", 1, fmt.Sprint("the `number` of copies, at most ", wire.MaxForks))
	flags.StringVar(&fork.Payload, "payload", "", "`text` for each copy's run hook")
	flags.BoolVar(&fork.Suspended, "suspended", false, "leave the copies suspended, taking no memory until they are resumed")
	flags.StringVar(&fork.Name, "name", "", "a `name` for a single copy")
	where.register(cmd)
	return cmd
}

func (a *app) fork(ctx context.Context, where targetFlags, id string, fork client.Fork) error {
	if fork.Count < 1 || fork.Count > wire.MaxForks {
		return fmt.Errorf("--count %d: give a number from 1 to %d", fork.Count, wire.MaxForks)
	}
	parent, err := a.findOwnMicroVM(ctx, where, id, "On AWS, launch another MicroVM, and carry files over with `sandpit cp`")
	if err != nil {
		return err
	}
	children, err := parent.Fork(ctx, fork)
	if err != nil {
		return err
	}
	var ids []string
	for _, child := range children {
		ids = append(ids, child.ID)
	}
	if _, err = fmt.Fprintln(a.Out, strings.Join(ids, "\n")); err != nil {
		for _, child := range children {
			a.terminate(child) // its id could not be printed
		}
	}
	return asOutputError(err)
}
