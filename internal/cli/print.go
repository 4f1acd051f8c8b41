package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

func newPrint(a *app) *cobra.Command {
	var options config.PrintOptions
	cmd := &cobra.Command{
		Use:   "print",
		Short: "Print the configuration with its variables resolved",
		Example: `  sandpit print --stage prod --format json
  sandpit print --path sandboxes --transform keys --format text`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			text, warnings, err := config.Print(a.config, options)
			if err != nil {
				return err
			}
			a.noteWarnings(warnings)
			if isTerminal(a.Out) {
				text = []byte(termtext.Clean(string(text)))
			}
			_, err = a.Out.Write(text)
			return asOutputError(err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Format, "format", "yaml", "the `format`: yaml, json or text")
	flags.StringVar(&options.Path, "path", "", "print only the value at this `path`, such as sandboxes.app")
	flags.StringVar(&options.Transform, "transform", "", "`keys` prints only a mapping's keys")
	return cmd
}
