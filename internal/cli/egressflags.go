package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/egress/rules"
)

// egressFlags are one launch's own rules.
type egressFlags struct {
	allow, secrets []string
	none           bool
}

func (f *egressFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.allow, "allow", nil, "close the network but for this `host`, *.domain or CIDR; may be repeated")
	flags.BoolVar(&f.none, "no-egress", false, "close the network")
	flags.StringArrayVar(&f.secrets, "secret", nil, "`HOST:HEADER=VARIABLE`: set that header of HTTPS requests to the value of your variable, which the MicroVM never sees; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("allow", "no-egress")
}

// rules is nil if no flag was given.
func (f egressFlags) rules() (*client.Egress, error) {
	if f.allow != nil && len(f.allow) == 0 { // as from an unset variable, which must not leave the network open
		return nil, errors.New("--allow is empty: name a host, or use --no-egress")
	}
	for _, entry := range f.allow {
		if err := rules.CheckAllowed(entry); err != nil {
			return nil, fmt.Errorf("--allow: %w", err)
		}
	}
	if f.allow == nil && f.secrets == nil && !f.none {
		return nil, nil
	}
	egress := &client.Egress{Allow: f.allow, None: f.none}
	for _, text := range f.secrets {
		secret, err := parseSecret(text)
		if err != nil {
			return nil, fmt.Errorf("--secret: %w", err)
		}
		egress.Secrets = append(egress.Secrets, secret)
	}
	return egress, nil
}

// parseSecret takes the value from the environment, since other users can read a command line.
// It never shows the variable's name, in case the value was written in its place.
func parseSecret(text string) (client.Secret, error) {
	place, variable, _ := strings.Cut(text, "=")
	host, header, _ := strings.Cut(place, ":")
	if header == "" || variable == "" {
		return client.Secret{}, errors.New("write HOST:HEADER=VARIABLE, as in api.anthropic.com:x-api-key=ANTHROPIC_API_KEY")
	}
	if err := cmp.Or(rules.CheckHost(host), rules.CheckHeader(header)); err != nil {
		return client.Secret{}, err
	}
	value := strings.TrimSpace(os.Getenv(variable))
	if value == "" {
		return client.Secret{}, fmt.Errorf("what follows %s= must be the name of an environment variable that is set, and not the value itself", place)
	}
	return client.Secret{Host: host, Header: header, Value: value}, rules.CheckValue(value)
}
