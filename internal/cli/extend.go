package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

type extendOptions struct {
	target   targetFlags
	duration time.Duration
	json     bool
}

func newExtend(a *app) *cobra.Command {
	var options extendOptions
	cmd := &cobra.Command{
		Use:   "extend ID --for TIME",
		Short: "Move a MicroVM's deadline, and print it",
		Long: `The new deadline is that long from now, which may be sooner than it was. It can be
moved as often as you like, each time up to the longest lifetime: 8h, unless the
server says otherwise. AWS cannot do this.`,
		Example: `  sandpit extend ada --for 2h`,
		Args:    needs("the id or name of one MicroVM", cobra.ExactArgs(1)),
		RunE:    func(cmd *cobra.Command, ids []string) error { return a.extend(cmd.Context(), ids[0], options) },
	}
	cmd.Flags().DurationVar(&options.duration, "for", 0, "the `time` from now to the deadline")
	cmd.Flags().BoolVar(&options.json, "json", false, "print the MicroVM as JSON")
	options.target.register(cmd)
	return cmd
}

func (a *app) extend(ctx context.Context, id string, options extendOptions) error {
	if options.duration < time.Second {
		return errors.New("--for: give a time of 1s or more, such as --for 2h")
	}
	vm, err := a.findOwnMicroVM(ctx, options.target, id, "On AWS a deadline is set at the launch, with --max-duration")
	if err != nil {
		return err
	}
	extended, err := vm.Extend(ctx, options.duration)
	if err != nil {
		return err
	}
	if options.json {
		return a.printJSON(extended)
	}
	_, err = fmt.Fprintln(a.Out, extended.Deadline.Format(time.RFC3339))
	return asOutputError(err)
}
