package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/mfa"
	"github.com/sandpit/sandpit/internal/state"
)

// ErrNoDev is a call of [Dev] while none is running.
var ErrNoDev = errors.New("no `sandpit dev` is running; start one in the service's directory")

// Dev returns a client for the `sandpit dev` that this user is running, on
// whichever port. Of several, it takes the one whose service holds the working directory.
func Dev() (*Client, error) {
	home, err := state.Open()
	if err != nil {
		return nil, err
	}
	all := home.Devs()
	chosen := all
	if len(all) > 1 {
		chosen = slices.DeleteFunc(slices.Clone(all), func(dev state.Announcement) bool { return !holdsWorkingDir(filepath.Dir(dev.ConfigFile)) })
	}
	switch {
	case len(all) == 0:
		return nil, ErrNoDev
	case len(chosen) == 1:
		return NewLocal(chosen[0].Endpoint)
	}
	var found []string
	for _, dev := range all {
		found = append(found, dev.Endpoint+" for "+dev.ConfigFile)
	}
	return nil, fmt.Errorf("several `sandpit dev` are running (%s); name one with NewLocal", strings.Join(found, ", "))
}

func holdsWorkingDir(dir string) bool {
	here, _ := os.Getwd() // with none, Rel fails
	here, _ = filepath.EvalSymlinks(here)
	below, err := filepath.Rel(dir, here)
	return err == nil && filepath.IsLocal(below)
}

// AWS stands for AWS itself in [Connect].
const AWS = "aws"

// Connect returns a client for the `sandpit serve` at a URL, or for [AWS]. The key, the
// region and any CA come from the AWS SDK's usual settings, such as AWS_ACCESS_KEY_ID.
// It asks for no MFA code, so a profile with mfa_serial is an error.
func Connect(ctx context.Context, endpoint string) (*Client, error) {
	if endpoint == "" { // as from an unset variable, which must not mean AWS
		return nil, errors.New("give a server's URL, such as https://sandpit.example.com, or client.AWS")
	}
	settings, err := mfa.Load(ctx, "")
	if errors.Is(err, mfa.ErrCannotAsk) {
		return nil, fmt.Errorf("%w. Or load the settings with a stscreds TokenProvider, and give them to client.New", err)
	}
	if err != nil {
		return nil, err
	}
	settings.Region = cmp.Or(settings.Region, defaultRegion)
	if endpoint == AWS {
		return New(settings, "")
	}
	return New(settings, endpoint)
}
