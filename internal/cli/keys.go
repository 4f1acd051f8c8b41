package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/state"
)

func newKeys(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Manage the access keys of this machine's `sandpit serve`, or of a fleet",
		Long: `Keys are kept in the state directory, so run this as the server's user and with
its SANDPIT_HOME. A change takes effect at once, even while the server runs.
With SANDPIT_DATABASE_URL set, it manages the keys of that fleet instead.`,
		Example: `  sudo -u sandpit SANDPIT_HOME=/var/lib/sandpit sandpit keys create ci`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newKeysCreate(a), newKeysList(a), newKeysUpdate(a), newKeysRotate(a), newKeysRevoke(a))
	return cmd
}

// withKeys makes a command's RunE. Run is told whose keys they are.
func withKeys(run func(keys *auth.Keys, whose string, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if url := os.Getenv(databaseVariable); url != "" {
			keys, done, err := openFleetKeys(cmd.Context(), url)
			if err != nil {
				return err
			}
			defer done()
			return run(keys, "fleet at "+databaseVariable, args)
		}
		home, err := state.Open()
		if err != nil {
			return err
		}
		keys, err := auth.OpenKeys(home)
		if err != nil {
			return err
		}
		return run(keys, "server in "+string(home), args)
	}
}

func newKeysCreate(a *app) *cobra.Command {
	var (
		images           []string
		quota            auth.Quota
		confined, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a key, and print its secret once",
		Long: `A key may do anything on the server, unless it is limited. With --image it can only
launch those images, read them and their logs, and act on their MicroVMs. With
--confined it cannot deploy, and sees only the MicroVMs and saves that it made.
A quota implies --confined.`,
		Example: `  sandpit keys create admin
  sandpit keys create web --image shop-agent-prod --json
  sandpit keys create acme --confined --max-microvms 20 --max-memory 16384`,
		Args: oneName("key", "ci"),
	}
	cmd.RunE = withKeys(func(keys *auth.Keys, whose string, args []string) (err error) {
		var key auth.SecretKey
		if confined || hasQuotaFlag(cmd.Flags()) {
			key, err = keys.CreateConfined(args[0], images, quota)
		} else {
			key, err = keys.Create(args[0], images)
		}
		if err != nil {
			return err
		}
		if err := a.printKey(key, asJSON); err != nil {
			_, revokeErr := keys.Revoke(key.ID) // nobody has its secret
			return errors.Join(err, revokeErr)
		}
		a.note("Created the key %s for the %s. Its secret is not shown again.", key.Name, whose)
		return nil
	})
	cmd.Flags().BoolVar(&confined, "confined", false, "keep the key to the MicroVMs and saves that it makes")
	registerQuota(cmd.Flags(), &quota)
	// Not a slice flag, which would take an empty value for no limit.
	cmd.Flags().StringArrayVar(&images, "image", nil, "limit the key to the image of this `name`; may be repeated")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (a *app) printKey(key auth.SecretKey, asJSON bool) error {
	if asJSON {
		return a.printJSON(struct {
			auth.SecretKey
			E2BKey string `json:"e2bApiKey"`
		}{key, key.E2BKey()})
	}
	_, err := fmt.Fprintf(a.Out, "AWS_ACCESS_KEY_ID=%s\nAWS_SECRET_ACCESS_KEY=%s\nE2B_API_KEY=%s\n", key.ID, key.Secret, key.E2BKey())
	return err
}

func newKeysList(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the keys, without their secrets",
		Example: `  sandpit keys list --json`,
		Args:    cobra.NoArgs,
		RunE: withKeys(func(keys *auth.Keys, whose string, _ []string) error {
			all, err := keys.List()
			switch {
			case asJSON:
				return errors.Join(err, a.printJSON(all))
			case len(all) == 0:
				a.note("The %s has no keys. `sandpit keys create NAME` makes one.", whose)
				return err
			}
			table := []string{"NAME\tACCESS KEY ID\tCREATED\tIMAGES\tLIMITS"}
			for _, key := range all {
				images := cmp.Or(strings.Join(key.Images, ","), "(all)")
				table = append(table, fmt.Sprintf("%s\t%s\t%s\t%s\t%s", key.Name, key.ID, key.CreatedAt.Format(time.RFC3339), images, describeRights(key)))
			}
			return errors.Join(err, a.printTable(table))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newKeysRevoke(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Delete a key, by its name or its access key id",
		Long: `The key's MicroVMs keep running, and the endpoint tokens that it made last until they
expire. Its preview links end. To replace a secret, use "sandpit keys rotate".`,
		Example: `  sandpit keys revoke ci`,
		Args:    oneName("key", "ci"),
		RunE: withKeys(func(keys *auth.Keys, _ string, args []string) error {
			id, err := keys.Revoke(args[0])
			if errors.Is(err, auth.ErrUnaudited) {
				a.note("Revoked %s, but %v.", id, err)
				return nil
			}
			if err == nil {
				a.note("Revoked %s.", id)
			}
			return err
		}),
	}
}
