package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/dev"
)

func newDev(a *app) *cobra.Command {
	var (
		engine  engineFlags
		roles   roleFlags
		options dev.Options
		mode    string
	)
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Build and snapshot the sandboxes, serve the MicroVMs API, and rebuild on edit",
		Example: `  sandpit dev
  sandpit dev --sandbox agent --port 9200 --allow-host 5432`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if mode != "sandboxes" {
				return fmt.Errorf("--mode %s: sandpit runs only sandboxes", mode)
			}
			if options.Settings, err = engine.settings(); err != nil {
				return err
			}
			options.Config, options.Console, options.Roles = a.config, a.Err, roles.mode()
			return dev.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Sandbox, "sandbox", "", "serve only the sandbox of this `name`")
	flags.Uint16VarP(&options.Port, "port", "p", dev.DefaultPort, "the API's `port` on 127.0.0.1; 0 picks a free one")
	flags.BoolVar(&options.Rebuild, "rebuild", false, "pull the bases, run every step and take the snapshot again")
	flags.StringVarP(&mode, "mode", "m", "sandboxes", "")
	flags.Lookup("mode").Hidden = true // Serverless Framework's
	registerPublicPorts(flags, &options.E2BPublicPorts)
	engine.register(flags)
	engine.registerSpares(flags)
	roles.register(cmd)
	return cmd
}
