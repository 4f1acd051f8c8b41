package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/cli/diskusage"
	"github.com/sandpit/sandpit/internal/state"
)

func newDisk(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "disk",
		Short: "Show the space that sandpit's state takes",
		Long: `Disk shows what the state directory holds. Two parts of it are caches, from which
sandpit removes the least recently used to stay within a budget of 10GiB each.
Set others with ` + state.SnapshotBudgetVariable + ` and ` + state.BuildCacheBudgetVariable + `.
Damaged files are kept within the same budget, or ` + state.DamagedBudgetVariable + `.`,
		Example: `  sandpit disk
  sandpit disk --json | jq .totalBytes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.showDisk(cmd.Context(), asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.AddCommand(newDiskFree(a), newDiskWorkspaces(a))
	return cmd
}

func newDiskFree(a *app) *cobra.Command {
	var all, damaged, asJSON bool
	cmd := &cobra.Command{
		Use:   "free",
		Short: "Remove the snapshots that are not in use",
		Long: `Free removes dev's images and snapshots, other than those that a running sandpit
is using. The next start builds them again. Logs stay, and so do named MicroVMs,
saves and all that belongs to "sandpit serve". Damaged files that were set aside
may be the last copy of something, so only --damaged removes them.`,
		Example: `  sandpit disk free
  sandpit disk free --all`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.freeDisk(cmd.Context(), all, damaged, asJSON) },
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "remove the build cache too, once any running build has ended")
	cmd.Flags().BoolVar(&damaged, "damaged", false, "remove the damaged files that were set aside too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func (a *app) showDisk(ctx context.Context, asJSON bool) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	usage, err := diskusage.Measure(ctx, home)
	if err != nil {
		a.note("Warning: some files could not be measured: %v", err)
	}
	if asJSON {
		return a.printJSON(usage)
	}
	table := []string{"PART\tSIZE\tBUDGET\tHOLDS"}
	for _, part := range usage.Parts {
		budget := "-"
		if part.BudgetBytes != nil {
			budget = byteSize(*part.BudgetBytes)
		}
		table = append(table, fmt.Sprintf("%s\t%s\t%s\t%s", part.Name, byteSize(part.Bytes), budget, part.Holds))
	}
	table = append(table, fmt.Sprintf("total\t%s\t\tin %s, which has %s free", byteSize(usage.TotalBytes), usage.Dir, byteSize(usage.AvailableBytes)))
	return a.printTable(table)
}

func (a *app) freeDisk(ctx context.Context, all, damaged, asJSON bool) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	freed, err := diskusage.Free(ctx, home, all)
	if damaged {
		bytes, damagedErr := diskusage.FreeDamaged(home)
		freed.Bytes, err = freed.Bytes+bytes, errors.Join(err, damagedErr)
	}
	if asJSON {
		return errors.Join(err, a.printJSON(freed))
	}
	a.note("Freed %s. Snapshots removed: %d; kept because they are in use: %d.", byteSize(freed.Bytes), freed.Snapshots, freed.InUse)
	if !all {
		a.note("The build cache stays; --all removes it too.")
	}
	return err
}

func byteSize(bytes int64) string { return units.BytesSize(float64(bytes)) }
