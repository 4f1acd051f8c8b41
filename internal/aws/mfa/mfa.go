// Package mfa loads AWS settings whose profile may have an mfa_serial, and asks for its code once.
package mfa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// defaultDuration is the AWS CLI's, which every role allows. The SDK's 15 minutes could end during a deploy.
const defaultDuration = time.Hour

// ErrCannotAsk is a profile that needs a code which nobody is there to give.
var ErrCannotAsk = errors.New("needs an MFA code, which cannot be asked for here")

// Error is a failure to sign in to a profile that needs a code.
type Error struct {
	Profile string
	Cause   error
}

func (e *Error) Error() string {
	if errors.Is(e.Cause, ErrCannotAsk) {
		return fmt.Sprintf("the AWS profile %q %v\n"+
			"In a terminal, run `eval \"$(aws configure export-credentials --profile %[1]s --format env)\"`, and then name no profile", e.Profile, ErrCannotAsk)
	}
	return fmt.Sprintf("signing in to the AWS profile %q: %v", e.Profile, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

// Prompt returns the current code of a device. It fails with [ErrCannotAsk] if nobody is there.
type Prompt func(ctx context.Context, serial string) (code string, err error)

// signIns holds the outcome for each profile. AWS accepts a code only once, so a second load must not ask again.
type signIns struct {
	prompt Prompt

	mu        sync.Mutex
	byProfile map[string]signIn
}

type signIn struct {
	credentials aws.CredentialsProvider
	err         error
}

type (
	signInsKey  struct{}
	noPromptKey struct{}
)

// WithPrompt lets [Load] ask for a code. All loads under the returned context share the answer.
func WithPrompt(ctx context.Context, prompt Prompt) context.Context {
	return context.WithValue(ctx, signInsKey{}, &signIns{prompt: prompt, byProfile: map[string]signIn{}})
}

// WithoutPrompt keeps [Load] from asking. It still uses an answer that was given earlier.
func WithoutPrompt(ctx context.Context) context.Context {
	return context.WithValue(ctx, noPromptKey{}, true)
}

// Load is [config.LoadDefaultConfig] for a profile, which is left to the SDK if it is empty. If that needs a code, Load asks
// and assumes the role at once: later, a call's time limit may be running, or a shell may have the terminal.
func Load(ctx context.Context, profile string, options ...func(*config.LoadOptions) error) (aws.Config, error) {
	load := func(extra ...func(*config.LoadOptions) error) (aws.Config, error) {
		return config.LoadDefaultConfig(ctx, append(append(extra, config.WithSharedConfigProfile(profile)), options...)...)
	}
	settings, err := load()
	if !errors.As(err, new(config.AssumeRoleTokenProviderNotSetError)) {
		return settings, err
	}
	name := cmp.Or(profile, os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), config.DefaultSharedConfigProfile)
	outcome := signIn{err: ErrCannotAsk}
	if shared, ok := ctx.Value(signInsKey{}).(*signIns); ok {
		outcome = shared.get(ctx, name, load)
	}
	if outcome.err != nil {
		return settings, &Error{name, outcome.err}
	}
	return load(config.WithCredentialsProvider(outcome.credentials))
}

type loader func(...func(*config.LoadOptions) error) (aws.Config, error)

func (s *signIns) get(ctx context.Context, profile string, load loader) signIn {
	s.mu.Lock()
	defer s.mu.Unlock()
	outcome, asked := s.byProfile[profile]
	switch {
	case asked:
	case ctx.Value(noPromptKey{}) != nil:
		outcome.err = ErrCannotAsk
	default:
		outcome.credentials, outcome.err = s.signIn(ctx, load)
		s.byProfile[profile] = outcome
	}
	return outcome
}

func (s *signIns) signIn(ctx context.Context, load loader) (aws.CredentialsProvider, error) {
	var signedIn atomic.Bool
	var settings aws.Config
	settings, err := load(config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
		o.Client = atEndpoint{o.Client, &settings}
		o.Duration = cmp.Or(o.Duration, defaultDuration)
		o.TokenProvider = func() (string, error) {
			if signedIn.Load() {
				return "", errors.New("the session of the MFA code has expired; run the command again, or raise the profile's duration_seconds")
			}
			return s.prompt(ctx, aws.ToString(o.SerialNumber))
		}
	}))
	if err != nil {
		return nil, err
	}
	_, err = settings.Credentials.Retrieve(ctx)
	signedIn.Store(true)
	if cause := errors.Unwrap(err); cause != nil { // without the cache's own words
		err = cause
	}
	return settings.Credentials, err
}

// atEndpoint honours AWS_ENDPOINT_URL, which the SDK reads only after it has made the client that assumes a profile's role.
type atEndpoint struct {
	client   stscreds.AssumeRoleAPIClient
	settings *aws.Config
}

func (c atEndpoint) AssumeRole(ctx context.Context, input *sts.AssumeRoleInput, options ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	return c.client.AssumeRole(ctx, input, append(options, func(o *sts.Options) { o.BaseEndpoint = cmp.Or(o.BaseEndpoint, c.settings.BaseEndpoint) })...)
}
