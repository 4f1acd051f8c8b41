// Package account loads AWS settings, explains AWS errors, and has the calls that several commands share.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/sandpit/sandpit/internal/aws/mfa"
)

// attempts is enough to outlast a burst of throttling. A refused connection is not retried.
const attempts = 8

// ErrNoStack is a stack that has not been deployed.
var ErrNoStack = errors.New("there is no such stack")

// Load reads the SDK's settings, and makes no call unless the profile needs an MFA code. An empty region or profile
// is left to the SDK. The AWS_ variables of dotenv count as the process's own.
func Load(ctx context.Context, region, profile string, dotenv map[string]string) (aws.Config, error) {
	for name, value := range dotenv {
		if strings.HasPrefix(name, "AWS_") {
			if err := os.Setenv(name, value); err != nil {
				return aws.Config{}, err
			}
		}
	}
	settings, err := mfa.Load(ctx, profile,
		config.WithRegion(region),
		config.WithDefaultRegion("us-east-1"),
		config.WithRetryer(newRetryer))
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok {
		return settings, fmt.Errorf("there is no AWS profile %q\n"+
			"Check --aws-profile, provider.profile and AWS_PROFILE against `aws configure list-profiles`", missing.Profile)
	}
	if err != nil && !errors.As(err, new(*mfa.Error)) {
		return settings, fmt.Errorf("reading the AWS settings: %w", err)
	}
	return settings, err
}

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = attempts, ratelimit.None
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if strings.Contains(err.Error(), "connection refused") {
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})}, o.Retryables...)
	})
}

// S3 returns a client that also works with a stand-in, whose buckets have no host names.
func S3(settings aws.Config) *s3.Client {
	return s3.NewFromConfig(settings, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

// StackOutputs returns a stack's outputs by key. It fails with [ErrNoStack] if there is none.
func StackOutputs(ctx context.Context, settings aws.Config, stack string) (map[string]string, error) {
	described, err := cloudformation.NewFromConfig(settings).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &stack})
	if IsNoStack(err) {
		return nil, ErrNoStack
	}
	if err != nil {
		return nil, err
	}
	outputs := map[string]string{}
	for _, found := range described.Stacks {
		for _, output := range found.Outputs {
			outputs[aws.ToString(output.OutputKey)] = aws.ToString(output.OutputValue)
		}
	}
	return outputs, nil
}

// IsNoStack recognises CloudFormation's error for a missing stack, which has no code of its own.
func IsNoStack(err error) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && refusal.ErrorCode() == "ValidationError" && strings.Contains(refusal.ErrorMessage(), "does not exist")
}

// Optional returns nil for empty text, which the SDK then leaves out of a request.
func Optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
