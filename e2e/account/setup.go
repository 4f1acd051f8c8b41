//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/aws/account"
)

var (
	accountID = regexp.MustCompile(`^\d{12}$`)
	stageName = regexp.MustCompile(`^t[0-9a-f]{10}$`)
)

func newStageName() string { return fmt.Sprintf("t%x", randomBytes(5)) }

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

// newJourney writes the project under dir, and checks that it can be deployed to the account. It changes nothing on AWS.
func newJourney(ctx context.Context, o options, dir string) (*journey, error) {
	name := o.remove
	if name == "" {
		name = newStageName()
	} else if !stageName.MatchString(name) {
		return nil, fmt.Errorf("%q is not a stage that this test makes, such as %s", name, newStageName())
	}
	settings, err := signIn(ctx, o.account)
	if err != nil {
		return nil, err
	}
	program, err := filepath.Abs(o.program)
	if err != nil {
		return nil, err
	}
	j := &journey{options: o, stage: stage{name, settings}}
	j.sandpit = sandpit{
		program: program, dir: filepath.Join(dir, service), home: filepath.Join(dir, "state"),
		flags: []string{"--stage", name, "--region", settings.Region},
	}
	if err := j.writeProject(ctx); err != nil {
		return nil, err
	}
	if o.remove == "" {
		err = j.sandpit.show(ctx, "doctor", "--aws")
	}
	return j, err
}

// signIn loads the settings as sandpit will, and refuses credentials of any other account.
func signIn(ctx context.Context, wanted string) (aws.Config, error) {
	if !accountID.MatchString(wanted) {
		return aws.Config{}, fmt.Errorf("give the account's id of 12 digits, not %q", wanted)
	}
	settings, err := account.Load(ctx, "", "", nil)
	if err != nil {
		return settings, err
	}
	caller, err := sts.NewFromConfig(settings).GetCallerIdentity(ctx, nil)
	if err != nil {
		return settings, fmt.Errorf("asking whose the credentials are: %w", err)
	}
	if found := aws.ToString(caller.Account); found != wanted {
		return settings, fmt.Errorf("the credentials belong to the account %s, not to %s", found, wanted)
	}
	return settings, nil
}

// writeProject makes the minimal example, with a log group of its own choice.
func (j *journey) writeProject(ctx context.Context) error {
	if err := os.Mkdir(j.sandpit.dir, 0o755); err != nil {
		return err
	}
	if _, err := j.sandpit.output(ctx, "init", "minimal"); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(j.sandpit.dir, "serverless.yml"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "    observability:\n      logs:\n        logGroup: %s\n", j.stage.logGroup()) // the file ends with its sandbox
	return errors.Join(err, file.Close())
}
