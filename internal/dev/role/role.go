package role

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/deploy/template"
	"github.com/sandpit/sandpit/internal/dev/deployed"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	sessionName = "sandpit-dev"
	// callTimeout bounds one step with AWS.
	callTimeout = 15 * time.Second
	// An edit takes some seconds to reach STS.
	propagationTimeout  = time.Minute
	propagationInterval = time.Second
)

// role is an execution role that the developer wants to act as.
type role struct {
	*claim
	stack   *deployed.Stack
	sts     *sts.Client
	editAny bool
}

func (e *Emulator) openRole(stack *deployed.Stack, settings aws.Config, roleARN string) (*role, error) {
	caller, err := stack.Caller()
	if err != nil {
		return nil, err
	}
	// The claim is held even if no edit is needed, since the trust may come from another process's edit.
	held, err := e.journal.hold(iam.NewFromConfig(settings), roleARN, account.PrincipalOf(caller.ARN))
	return &role{claim: held, stack: stack, sts: sts.NewFromConfig(settings), editAny: e.mode == EditAnyRole}, err
}

// assume is a [fetcher]. A renewal may have to edit again, since a deploy can replace the trust policy.
func (r *role) assume(ctx context.Context) (imds.Credentials, error) {
	credentials, err := r.try(ctx)
	if !account.IsDenied(err) {
		return credentials, err
	}
	if err := r.checkEditable(); err != nil {
		return credentials, fmt.Errorf("you may not assume %s, and %w", r.role, err)
	}
	edited, editErr := r.trust(ctx)
	if editErr != nil {
		return credentials, fmt.Errorf("you may not assume %s, and its trust policy could not be edited: %w", r.role, editErr)
	}
	for deadline := time.Now().Add(propagationTimeout); edited && account.IsDenied(err) && time.Now().Before(deadline); {
		if !bounded.Sleep(ctx, propagationInterval) {
			return credentials, ctx.Err()
		}
		credentials, err = r.try(ctx)
	}
	return credentials, err
}

// try asks for the default of an hour, which every role and every kind of caller allows.
func (r *role) try(ctx context.Context) (imds.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	assumed, err := r.sts.AssumeRole(ctx, &sts.AssumeRoleInput{RoleArn: &r.role, RoleSessionName: aws.String(sessionName)})
	if err != nil {
		return imds.Credentials{}, err
	}
	keys := assumed.Credentials
	if keys == nil {
		return imds.Credentials{}, errNoCredentials
	}
	return imds.Credentials{
		AccessKeyID: aws.ToString(keys.AccessKeyId), SecretAccessKey: aws.ToString(keys.SecretAccessKey), SessionToken: aws.ToString(keys.SessionToken),
		LastUpdated: time.Now(), Expiration: aws.ToTime(keys.Expiration),
	}, nil
}

func (r *role) checkEditable() error {
	if accountOf(r.role) != accountOf(r.principal) {
		return errors.New("it belongs to another account")
	}
	if r.editAny {
		return nil
	}
	resources, err := r.stack.Resources()
	if err != nil {
		return fmt.Errorf("whether it belongs to the stack is unknown: %w", err)
	}
	for _, resource := range resources {
		if resource.Type == template.TypeRole && resource.PhysicalID == path.Base(r.role) {
			return nil
		}
	}
	return fmt.Errorf("it does not belong to the stack %s; --assume-role lets sandpit edit its trust policy anyway", r.stack.Name)
}

// accountOf is empty for what is not an ARN.
func accountOf(text string) string {
	parsed, _ := arn.Parse(text)
	return parsed.AccountID
}
