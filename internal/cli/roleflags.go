package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/dev/role"
)

// roleFlags say whose credentials the guests of a local engine get.
type roleFlags struct {
	anyRole, own bool
}

func (f *roleFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.anyRole, "assume-role", false, "edit the execution role's trust policy if need be, even if the role is not this stack's")
	flags.BoolVar(&f.own, "no-assume-role", false, "give guests your own AWS credentials instead of the execution role's")
	cmd.MarkFlagsMutuallyExclusive("assume-role", "no-assume-role")
}

func (f *roleFlags) mode() role.Mode {
	switch {
	case f.own:
		return role.DeveloperCredentials
	case f.anyRole:
		return role.EditAnyRole
	default:
		return role.EditOwnRoles
	}
}
