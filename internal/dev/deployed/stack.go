// Package deployed reads what a local run needs to know of a service's stack on AWS.
//
// It makes each call at most once, on demand, and with a short timeout, because a local run must also work with no
// credentials and no network.
package deployed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
)

const (
	// contactTimeout bounds the first call, which shows whether AWS is reachable.
	contactTimeout = 5 * time.Second
	// timeout bounds each later query, with all of its pages.
	timeout  = 30 * time.Second
	attempts = 3
)

// Stack is one stage of a service. It is safe for concurrent use.
type Stack struct {
	Name, Region string

	// Settings returns the developer's AWS settings, and does not call AWS.
	Settings func() (aws.Config, error)
	// Caller returns whose credentials those are.
	Caller func() (Caller, error)
	// Outputs returns the stack's outputs by key.
	Outputs func() (map[string]string, error)
	// Resources returns the stack's resources by logical id.
	Resources func() (map[string]Resource, error)

	profile string
	exports func() (map[string]string, error)
}

// Caller is an identity on AWS.
type Caller struct {
	ARN, Account string
}

// Resource is one that a stack has created.
type Resource struct {
	Type, PhysicalID string
}

// Open returns a Stack, and does not call AWS. Its later calls are cancelled with ctx.
func Open(ctx context.Context, service *config.Service) *Stack {
	s := &Stack{Name: service.StackName, Region: service.Region, profile: service.Profile}
	s.Settings = sync.OnceValues(func() (aws.Config, error) { return loadSettings(ctx, service) })
	s.Caller = sync.OnceValues(func() (Caller, error) { return s.identify(ctx) })
	s.Outputs = cachedQuery(ctx, s, s.readOutputs)
	s.Resources = cachedQuery(ctx, s, s.readResources)
	s.exports = cachedQuery(ctx, s, readExports)
	return s
}

// IsOf reports whether Open would give the same stack for service.
func (s *Stack) IsOf(service *config.Service) bool {
	return s.Name == service.StackName && s.Region == service.Region && s.profile == service.Profile
}

func loadSettings(ctx context.Context, service *config.Service) (aws.Config, error) {
	settings, err := account.Load(ctx, service.Region, service.Profile, service.Dotenv)
	// The SDK's last resort is this machine's metadata service, which is slow to prove absent.
	if err == nil && aws.IsCredentialsProvider(settings.Credentials, (*ec2rolecreds.Provider)(nil)) {
		err = errors.New("no AWS credentials were found")
	}
	settings.RetryMaxAttempts = attempts
	return settings, err
}

func (s *Stack) identify(ctx context.Context) (Caller, error) {
	settings, err := s.Settings()
	if err != nil {
		return Caller{}, err
	}
	// A credential process may wait for a person, so it gets longer than the call.
	retrieving, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if _, err := settings.Credentials.Retrieve(retrieving); err != nil {
		return Caller{}, fmt.Errorf("your AWS credentials cannot be retrieved: %w", err)
	}
	calling, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	found, err := sts.NewFromConfig(settings).GetCallerIdentity(calling, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return Caller{}, fmt.Errorf("AWS did not answer within %s", contactTimeout)
	}
	if err != nil {
		return Caller{}, err
	}
	return Caller{ARN: aws.ToString(found.Arn), Account: aws.ToString(found.Account)}, nil
}

// cachedQuery returns a function that calls ask once and caches the result. It skips the call if AWS is unreachable.
func cachedQuery[T any](ctx context.Context, s *Stack, ask func(context.Context, aws.Config) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (answer T, err error) {
		if _, err := s.Caller(); err != nil {
			return answer, err
		}
		settings, _ := s.Settings() // Caller has had them
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		answer, err = ask(ctx, settings)
		if errors.Is(err, account.ErrNoStack) || account.IsNoStack(err) {
			return answer, fmt.Errorf("the stack %s is not deployed in %s", s.Name, s.Region)
		}
		return answer, err
	})
}

func (s *Stack) readOutputs(ctx context.Context, settings aws.Config) (map[string]string, error) {
	return account.StackOutputs(ctx, settings, s.Name)
}

func (s *Stack) readResources(ctx context.Context, settings aws.Config) (map[string]Resource, error) {
	resources := map[string]Resource{}
	pages := cloudformation.NewListStackResourcesPaginator(cloudformation.NewFromConfig(settings), &cloudformation.ListStackResourcesInput{StackName: &s.Name})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, found := range page.StackResourceSummaries {
			if id := aws.ToString(found.PhysicalResourceId); id != "" {
				resources[aws.ToString(found.LogicalResourceId)] = Resource{Type: aws.ToString(found.ResourceType), PhysicalID: id}
			}
		}
	}
	return resources, nil
}

func readExports(ctx context.Context, settings aws.Config) (map[string]string, error) {
	exports := map[string]string{}
	for pages := cloudformation.NewListExportsPaginator(cloudformation.NewFromConfig(settings), nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, export := range page.Exports {
			exports[aws.ToString(export.Name)] = aws.ToString(export.Value)
		}
	}
	return exports, nil
}
