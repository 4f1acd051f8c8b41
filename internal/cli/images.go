package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

func newImages(a *app) *cobra.Command {
	var where targetFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "images",
		Short:   "List the images and saves of dev or a server",
		Long:    `SIZE is that of the latest version, part of which other images may share.`,
		Example: `  sandpit images --endpoint https://sandpit.example.com --json`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.listImages(cmd.Context(), where, asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	where.register(cmd)
	cmd.AddCommand(newImagesRemove(a))
	return cmd
}

func newImagesRemove(a *app) *cobra.Command {
	var where targetFlags
	var version string
	cmd := &cobra.Command{
		Use:   "remove NAME...",
		Short: "Delete images or saves, with all their versions",
		Long:  `An image that a MicroVM still uses, running or suspended, is not deleted.`,
		Example: `  sandpit images remove warmed-up
  sandpit images remove warmed-up --version 1`,
		Args: needs("the name of an image", cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, names []string) error {
			if cmd.Flags().Changed("version") && version == "" { // as from an unset variable, which must not mean all
				return errors.New("--version is empty; give a version, or leave the flag out to delete them all")
			}
			t, err := a.locateServer(cmd.Context(), where)
			if err != nil {
				return err
			}
			for _, name := range names {
				err = errors.Join(err, a.removeImage(cmd.Context(), t, name, version))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&version, "version", "", "delete only this `version`")
	where.register(cmd)
	return cmd
}

// locateServer is locateService for a call that AWS does not have, and asks AWS nothing.
func (a *app) locateServer(ctx context.Context, flags targetFlags) (*target, error) {
	if flags.aws {
		return nil, errors.New("--aws: this command is for dev and sandpit servers\n`sandpit info --aws` shows a stage's images on AWS")
	}
	flags.local = true
	return a.locateService(ctx, flags)
}

func (a *app) listImages(ctx context.Context, where targetFlags, asJSON bool) error {
	t, err := a.locateServer(ctx, where)
	if err != nil {
		return err
	}
	images := []client.Image{}
	for _, c := range t.clients {
		found, err := c.Images(ctx)
		if err != nil {
			return err
		}
		images = append(images, found...)
	}
	if asJSON {
		return a.printJSON(images)
	}
	table := []string{"NAME\tKIND\tVERSION\tVERSIONS\tSIZE\tOWNER\tAGE"}
	for _, image := range images {
		kind := "built"
		if image.Saved {
			kind = "save"
		}
		table = append(table, fmt.Sprintf("%s\t%s\t%s\t%d\t%d MiB\t%s\t%s", image.Name, kind, cmp.Or(image.Version, "-"), len(image.Versions),
			image.Bytes>>20, cmp.Or(image.Owner, "-"), time.Since(image.UpdatedAt).Round(time.Second)))
	}
	return a.printTable(table)
}

// holderOfImage matters when several devs serve one service, since each has its own saves.
func (t *target) holderOfImage(ctx context.Context, name string) (*client.Client, error) {
	for _, c := range t.clients[1:] {
		images, err := c.Images(ctx)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
		if slices.ContainsFunc(images, func(image client.Image) bool { return image.Saved && image.Name == arn.ImageName(name) }) {
			return c, nil
		}
	}
	return t.clients[0], nil
}

func (a *app) removeImage(ctx context.Context, t *target, name, version string) error {
	holder, err := t.holderOfImage(ctx, name)
	if err != nil {
		return err
	}
	if err := holder.RemoveImage(ctx, name, version); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if version != "" {
		name = "version " + version + " of " + name
	}
	a.note("Removed %s", name)
	return nil
}
