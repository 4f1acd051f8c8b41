package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/cli/diskusage"
	"github.com/sandpit/sandpit/internal/state"
)

func newDiskWorkspaces(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "workspaces",
		Short: "List the named MicroVMs and saves that dev has kept, of every project",
		Long: `Workspaces has a row for each project, stage and runtime, and more if several devs
have run at once. It needs no running dev. No budget applies to what it lists.`,
		Example: `  sandpit disk workspaces`,
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return a.showWorkspaces(asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.AddCommand(&cobra.Command{
		Use:   "remove ID...",
		Short: "Delete the named MicroVMs and saves in rows of that list",
		Long: `Remove deletes them for good, and is meant for a project that is gone. It refuses
those that a running sandpit is using. To delete just one, start the project's
dev, and use "sandpit terminate" or "sandpit images remove".`,
		Example: `  sandpit disk workspaces remove shop-3f9a1c07b2e4/gvisor.1.dev`,
		Args:    cobra.MinimumNArgs(1),
		RunE:    func(cmd *cobra.Command, ids []string) error { return a.removeWorkspaces(cmd.Context(), ids) },
	})
	return cmd
}

func (a *app) showWorkspaces(asJSON bool) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	list := diskusage.ListWorkspaces(home)
	if asJSON {
		return a.printJSON(list)
	}
	table := []string{"ID\tSIZE\tMICROVMS\tSAVES\tPROJECT"}
	for _, row := range list {
		project := cmp.Or(row.ConfigFile, "unknown")
		if row.ProjectGone {
			project += " (gone)"
		}
		table = append(table, strings.Join([]string{row.ID, byteSize(row.Bytes), someNames(row.MicroVMs), someNames(row.Saves), project}, "\t"))
	}
	return a.printTable(table)
}

func someNames(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ","), len(names)-most)
	}
	return cmp.Or(strings.Join(names, ","), "-")
}

// removeWorkspaces removes nothing if any id is unknown.
func (a *app) removeWorkspaces(ctx context.Context, ids []string) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	rows := slices.DeleteFunc(diskusage.ListWorkspaces(home), func(row diskusage.Workspaces) bool { return !slices.Contains(ids, row.ID) })
	for _, id := range ids {
		if !slices.ContainsFunc(rows, func(row diskusage.Workspaces) bool { return row.ID == id }) {
			return fmt.Errorf("nothing is kept under the id %q\nGive one from the first column of `sandpit disk workspaces`", id)
		}
	}
	for _, row := range rows {
		if err := row.Place.Remove(ctx, home); err != nil {
			return fmt.Errorf("%s: %w", row.ID, err)
		}
		a.note("Removed %s. MicroVMs: %s. Saves: %s.", row.ID, someNames(row.MicroVMs), someNames(row.Saves))
	}
	return nil
}
