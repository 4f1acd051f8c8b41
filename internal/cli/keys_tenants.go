package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/internal/auth"
)

var quotaFlags = []struct {
	name, usage string
	field       func(*auth.Quota) *int
}{
	{"max-microvms", "the `number` of MicroVMs that it may have, suspended ones too", func(q *auth.Quota) *int { return &q.MicroVMs }},
	{"max-saves", "the `number` of saves that it may have", func(q *auth.Quota) *int { return &q.Saves }},
	{"max-memory", "the `MiB` of memory that its running MicroVMs may have, each at 4 times its minimumMemory", func(q *auth.Quota) *int { return &q.MemoryMiB }},
	{"max-disk", "the `MiB` of disk beyond which it may not launch, fork or save", func(q *auth.Quota) *int { return &q.DiskMiB }},
	{"max-launches", "the `number` of MicroVMs that it may launch or fork in a minute", func(q *auth.Quota) *int { return &q.LaunchesPerMinute }},
}

func registerQuota(flags *pflag.FlagSet, quota *auth.Quota) {
	for _, flag := range quotaFlags {
		flags.IntVar(flag.field(quota), flag.name, 0, flag.usage)
	}
}

func hasQuotaFlag(flags *pflag.FlagSet) bool {
	for _, flag := range quotaFlags {
		if flags.Changed(flag.name) {
			return true
		}
	}
	return false
}

// describeRights has the words of the flags that set them.
func describeRights(key auth.Key) string {
	var rights []string
	if key.Confined {
		rights = append(rights, "confined")
	}
	for _, flag := range quotaFlags {
		if limit := *flag.field(&key.Quota); limit > 0 {
			rights = append(rights, fmt.Sprint(flag.name, "=", limit))
		}
	}
	return cmp.Or(strings.Join(rights, ","), "-")
}

func newKeysUpdate(a *app) *cobra.Command {
	var given auth.Quota
	cmd := &cobra.Command{
		Use:     "update NAME",
		Short:   "Change the quotas of a confined key",
		Long:    `0 lifts a quota. A lower one ends nothing: it only refuses more.`,
		Example: `  sandpit keys update acme --max-microvms 50 --max-disk 0`,
		Args:    oneName("key", "acme"),
	}
	cmd.RunE = withKeys(func(keys *auth.Keys, _ string, args []string) error {
		if !hasQuotaFlag(cmd.Flags()) {
			return errors.New("give a quota to change, such as --max-microvms 50\nSee `sandpit keys update --help`")
		}
		key, err := keys.SetQuota(args[0], func(quota *auth.Quota) {
			for _, flag := range quotaFlags {
				if cmd.Flags().Changed(flag.name) {
					*flag.field(quota) = *flag.field(&given)
				}
			}
		})
		if err == nil {
			a.note("The key %s is now: %s", key.Name, describeRights(key))
		}
		return err
	})
	registerQuota(cmd.Flags(), &given)
	return cmd
}

func newKeysRotate(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give a key a new secret, and print it once",
		Long: `The old secret stops working at once. The key keeps its id, its MicroVMs and its
saves, which a new key of the same name would not get.`,
		Example: `  sandpit keys rotate acme`,
		Args:    oneName("key", "acme"),
		RunE: withKeys(func(keys *auth.Keys, _ string, args []string) error {
			key, err := keys.Rotate(args[0])
			if err != nil {
				return err
			}
			return a.printKey(key, asJSON)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
