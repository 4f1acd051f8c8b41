package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/internal/dev/role"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/node"
)

const defaultSpares, maxSpares = 3, 100

// engineFlags belong to every command that may start an engine.
type engineFlags struct {
	runtime, mirror string
	hostPorts       portList
	spares          int
	// acceptUnenforced is --accept-unenforced-egress.
	acceptUnenforced bool
	// set is where they are registered.
	set *pflag.FlagSet
}

// engineFlagNames are those that register adds.
var engineFlagNames = []string{"runtime", "registry-mirror", "allow-host", "accept-unenforced-egress"}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	flags.StringVar(&f.runtime, "runtime", "auto", "what runs the guests, by `name`: gvisor, vm, docker, or auto for gvisor on Linux and docker elsewhere")
	flags.StringVar(&f.mirror, "registry-mirror", os.Getenv("SANDPIT_REGISTRY_MIRROR"), "a `registry` to try first for base images (or SANDPIT_REGISTRY_MIRROR)")
	flags.Var(&f.hostPorts, "allow-host", "let guests reach this `port` of this machine, as "+egress.HostName+"; may be repeated")
	flags.BoolVar(&f.acceptUnenforced, "accept-unenforced-egress", false, "with the docker runtime, run sandboxes without their egress rules and secrets")
}

// given returns those on the command line that ask something of an engine.
func (f *engineFlags) given() (flags []string) {
	for _, name := range engineFlagNames {
		if flag := f.set.Lookup(name); flag.Changed && !slices.Contains([]string{"", "auto", "false"}, flag.Value.String()) {
			flags = append(flags, "--"+name)
		}
	}
	return flags
}

// checkWithoutEngine is for a job in the engine of another command, which is "dev" or "serve".
func (f *engineFlags) checkWithoutEngine(command string) error {
	if given := f.given(); len(given) > 0 {
		return fmt.Errorf("%s cannot be honoured, since this job would run in the engine of `sandpit %s`\nLeave that out here, and give it to `sandpit %[2]s`", strings.Join(given, " and "), command)
	}
	return nil
}

func (f *engineFlags) registerSpares(flags *pflag.FlagSet) {
	flags.IntVar(&f.spares, "spares", defaultSpares, "the `number` of MicroVMs kept ready for each image")
}

func (f *engineFlags) settings() (node.Settings, error) {
	if f.spares < 0 || f.spares > maxSpares {
		return node.Settings{}, fmt.Errorf("--spares %d: give a number from 0 to %d", f.spares, maxSpares)
	}
	runtime, err := node.ChooseRuntime(f.runtime)
	network := egress.Policy{HostPorts: f.hostPorts, AcceptUnenforced: f.acceptUnenforced, Proxy: egress.ProxyFromEnvironment()}
	return node.Settings{Runtime: runtime, Spares: f.spares, Mirror: f.mirror, Network: network}, err
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

// portList is a flag that takes ports, one at a time or with commas.
type portList []uint16

func (l *portList) Set(value string) error {
	for text := range strings.SplitSeq(value, ",") {
		port, err := parsePort(text)
		if err != nil {
			return err
		}
		*l = append(*l, port)
	}
	return nil
}

func (l *portList) String() string { return strings.Trim(fmt.Sprint(*l), "[]") }
func (l *portList) Type() string   { return "port" }

// roleFlags say whose credentials the guests of a local engine get.
type roleFlags struct {
	anyRole, own, none bool
}

func (f *roleFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.anyRole, "assume-role", false, "edit the execution role's trust policy if need be, even if the role is not this stack's")
	flags.BoolVar(&f.own, "no-assume-role", false, "give guests YOUR OWN AWS credentials, with all their rights, instead of the execution role's")
	flags.BoolVar(&f.none, "no-credentials", false, "give guests no AWS credentials, and assume no role")
	cmd.MarkFlagsMutuallyExclusive("assume-role", "no-assume-role", "no-credentials")
}

func (f *roleFlags) mode() role.Mode {
	switch {
	case f.none:
		return role.NoCredentials
	case f.own:
		return role.DeveloperCredentials
	case f.anyRole:
		return role.EditAnyRole
	default:
		return role.EditOwnRoles
	}
}

// checkWithoutEngine is for a command that uses an engine that it did not start, whose guests may well get credentials.
func (f *roleFlags) checkWithoutEngine() error {
	if f.none {
		return errors.New("--no-credentials cannot be honoured, since this command starts no engine\nGive it to `sandpit dev` instead, or stop that and add --local")
	}
	return nil
}

func registerPublicPorts(flags *pflag.FlagSet, public *bool) {
	flags.BoolVar(public, "e2b-public-ports", false, "let anyone who knows the id of a sandbox made through E2B's SDKs reach its ports, as at E2B")
}
