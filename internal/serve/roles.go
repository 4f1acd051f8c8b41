package serve

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/imds"
)

const (
	// Credentials last an hour, and are renewed before any SDK would refuse them.
	renewBefore = 20 * time.Minute
	// retryAfter keeps a guest from spending the account's quota of calls to STS.
	retryAfter    = 10 * time.Second
	assumeTimeout = 30 * time.Second
)

// roles assumes the listed roles for guests, with the server's own credentials. It never edits a trust policy.
type roles struct {
	allowed []string
	sts     *sts.Client
	log     *slog.Logger
}

func newRoles(ctx context.Context, options Options, log *slog.Logger) (*roles, error) {
	r := &roles{allowed: options.Roles, log: log}
	if len(r.allowed) == 0 {
		return r, nil
	}
	settings, err := account.Load(ctx, options.Region, "", nil)
	r.sts = sts.NewFromConfig(settings)
	return r, err
}

// source returns nil unless the MicroVM's role is listed.
func (r *roles) source(roleARN, microVM string) imds.Source {
	if !slices.Contains(r.allowed, roleARN) {
		return nil
	}
	return (&session{roles: r, role: roleARN, name: microVM}).credentials
}

// session is one MicroVM's, so that CloudTrail tells them apart.
type session struct {
	*roles
	role, name string

	mu      sync.Mutex
	current imds.Credentials
	triedAt time.Time
	err     error
}

func (s *session) credentials(ctx context.Context) (imds.Credentials, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Until(s.current.Expiration) < renewBefore && time.Since(s.triedAt) > retryAfter {
		s.renewLocked(ctx)
	}
	if time.Now().Before(s.current.Expiration) {
		return s.current, nil
	}
	return imds.Credentials{}, s.err
}

// renewLocked outlasts the guest's request, whose SDK gives up after a second and asks again.
func (s *session) renewLocked(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), assumeTimeout)
	defer cancel()
	assumed, err := s.sts.AssumeRole(ctx, &sts.AssumeRoleInput{RoleArn: &s.role, RoleSessionName: &s.name})
	s.triedAt, s.err = time.Now(), err
	if err != nil {
		s.log.Warn("a guest's role could not be assumed", "microvm", s.name, "role", s.role, "error", account.Explain(err))
	} else if keys := assumed.Credentials; keys != nil {
		s.current = imds.Credentials{
			AccessKeyID: aws.ToString(keys.AccessKeyId), SecretAccessKey: aws.ToString(keys.SecretAccessKey), SessionToken: aws.ToString(keys.SessionToken),
			LastUpdated: s.triedAt, Expiration: aws.ToTime(keys.Expiration),
		}
	}
}
