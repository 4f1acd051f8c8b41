package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
)

func newUsage(a *app) *cobra.Command {
	var where targetFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "usage",
		Short:   "Show what your key holds on a server, and its quotas",
		Example: `  sandpit usage --endpoint https://sandpit.example.com`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.usage(cmd.Context(), where, asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	where.register(cmd)
	return cmd
}

func (a *app) usage(ctx context.Context, where targetFlags, asJSON bool) error {
	t, err := a.locateServer(ctx, where)
	if err != nil {
		return err
	}
	usage, err := t.clients[0].Usage(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		return a.printJSON(usage)
	}
	return a.printTable([]string{
		"WHAT\tUSED\tQUOTA",
		fmt.Sprintf("MicroVMs\t%d\t%s", usage.MicroVMs.Used, orNone(usage.MicroVMs.Quota)),
		fmt.Sprintf("Saves\t%d\t%s", usage.Saves.Used, orNone(usage.Saves.Quota)),
		fmt.Sprintf("Memory (MiB)\t%d\t%s", usage.MemoryMiB.Used, orNone(usage.MemoryMiB.Quota)),
		fmt.Sprintf("Disk (MiB)\t%d\t%s", usage.DiskMiB.Used, orNone(usage.DiskMiB.Quota)),
		"Launches a minute\t-\t" + orNone(usage.LaunchesPerMinute),
	})
}

func orNone(quota int) string {
	if quota == 0 {
		return "none"
	}
	return strconv.Itoa(quota)
}
