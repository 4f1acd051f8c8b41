package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/util/termtext"
)

type saveOptions struct {
	target targetFlags
	image  string
	json   bool
}

func newSave(a *app) *cobra.Command {
	var options saveOptions
	cmd := &cobra.Command{
		Use:   "save ID",
		Short: "Save a MicroVM as a version of an image, and print the image's name",
		Long: `Save makes a MicroVM's memory and disk the latest version of an image, to launch
from later. The MicroVM continues. The image must be new, or hold only saves.

A server or dev keeps it, across restarts too, until it is deleted. AWS and the
docker runtime cannot do this.`,
		Example: `  sandpit save 3f9c2a71 --image warmed-up
  sandpit run --image warmed-up`,
		Args: needs("the id of one MicroVM", cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, ids []string) error { return a.save(cmd.Context(), ids[0], options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.image, "image", "", "the image's `name` (default: that of the MicroVM's own, with -saved)")
	flags.BoolVar(&options.json, "json", false, "print the image's ARN, name and version as JSON")
	options.target.register(cmd)
	return cmd
}

func (a *app) save(ctx context.Context, id string, options saveOptions) error {
	vm, err := a.findOwnMicroVM(ctx, options.target, id, "On AWS, put the work in the Dockerfile and deploy it, or keep the files with `sandpit cp`")
	if err != nil {
		return err
	}
	saved, err := vm.Save(ctx, options.image)
	if err != nil {
		return err
	}
	a.note("Saved as version %s of %s. Launch it with `sandpit run --image %[2]s`.", saved.Version, saved.Name)
	if saved.Temporary {
		a.note("It lasts only until that engine stops. `sandpit dev` and `sandpit serve` keep saved images.")
	}
	if options.json {
		return a.printJSON(saved)
	}
	_, err = fmt.Fprintln(a.Out, termtext.Clean(saved.Name))
	return asOutputError(err)
}
