//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
)

const service = "sandpit-test-aws"

// stage asks AWS itself about one run's resources, so that no check rests on what sandpit says.
type stage struct {
	name     string
	settings aws.Config
}

func (s stage) region() string   { return s.settings.Region }
func (s stage) stack() string    { return service + "-" + s.name }
func (s stage) image() string    { return service + "-app-" + s.name }
func (s stage) logGroup() string { return "/" + service + "/" + s.name }

// defaultLogGroup is where AWS sends the output of a launch that names no group.
func (s stage) defaultLogGroup() string { return "/aws/lambda-microvms/" + s.image() }

// kind is a kind of resource that a run makes. The roles and the dashboard go with the stack.
type kind struct {
	name string
	find func(context.Context) (names []string, err error)
}

func (s stage) kinds() []kind {
	return []kind{{"stack", s.stacks}, {"MicroVM", s.microVMs}, {"image", s.images}, {"log group", s.logGroups}, {"object", s.objects}}
}

// checkGone names all that remains.
func (s stage) checkGone(ctx context.Context) error {
	var problems []error
	for _, kind := range s.kinds() {
		names, err := kind.find(ctx)
		if err != nil {
			problems = append(problems, fmt.Errorf("looking for any %s: %w", kind.name, err))
		}
		for _, name := range names {
			problems = append(problems, fmt.Errorf("the %s %s remains", kind.name, name))
		}
	}
	return errors.Join(problems...)
}

func (s stage) stacks(ctx context.Context) ([]string, error) {
	_, err := cloudformation.NewFromConfig(s.settings).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: aws.String(s.stack())})
	switch {
	case account.IsNoStack(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return []string{s.stack()}, nil
}

// microVMs leaves out the terminated ones, which AWS goes on listing. It lists all, since the image may be gone.
func (s stage) microVMs(ctx context.Context) (ids []string, err error) {
	for pages := lambdamicrovms.NewListMicrovmsPaginator(lambdamicrovms.NewFromConfig(s.settings), nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, vm := range page.Items {
			if arn.ImageName(aws.ToString(vm.ImageArn)) == s.image() && vm.State != types.MicrovmStateTerminated {
				ids = append(ids, aws.ToString(vm.MicrovmId))
			}
		}
	}
	return ids, nil
}

func (s stage) images(ctx context.Context) (names []string, err error) {
	input := &lambdamicrovms.ListMicrovmImagesInput{NameFilter: aws.String(s.image())}
	for pages := lambdamicrovms.NewListMicrovmImagesPaginator(lambdamicrovms.NewFromConfig(s.settings), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, image := range page.Items {
			if image.State != types.MicrovmImageStateDeleted {
				names = append(names, aws.ToString(image.Name))
			}
		}
	}
	return names, nil
}

func (s stage) logGroups(ctx context.Context) (names []string, err error) {
	for _, name := range []string{s.logGroup(), s.defaultLogGroup()} {
		found, err := cloudwatchlogs.NewFromConfig(s.settings).DescribeLogGroups(ctx, &cloudwatchlogs.DescribeLogGroupsInput{LogGroupNamePrefix: &name})
		if err != nil {
			return nil, err
		}
		for _, group := range found.LogGroups {
			if aws.ToString(group.LogGroupName) == name {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// objects counts old versions and delete markers too.
func (s stage) objects(ctx context.Context) (keys []string, err error) {
	shared, err := bucket.FindShared(ctx, s.settings)
	if shared == "" {
		return nil, err
	}
	prefix := "serverless/" + service + "/" + s.name + "/"
	found, err := account.S3(s.settings).ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &shared, Prefix: &prefix})
	switch {
	case account.HasCode(err, "NoSuchBucket"):
		return nil, nil
	case err != nil:
		return nil, err
	}
	for _, version := range found.Versions {
		keys = append(keys, aws.ToString(version.Key))
	}
	for _, marker := range found.DeleteMarkers {
		keys = append(keys, aws.ToString(marker.Key))
	}
	return keys, nil
}

// deleteLogGroups is for those that AWS made outside the stack, which `sandpit remove` does not know.
func (s stage) deleteLogGroups(ctx context.Context) error {
	names, err := s.logGroups(ctx)
	for _, name := range names {
		log.Print("Deleting the log group ", name)
		_, failure := cloudwatchlogs.NewFromConfig(s.settings).DeleteLogGroup(ctx, &cloudwatchlogs.DeleteLogGroupInput{LogGroupName: &name})
		if !account.HasCode(failure, "ResourceNotFoundException") { // the list may be out of date
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (s stage) checkState(ctx context.Context, id string, want types.MicrovmState) error {
	vm, err := lambdamicrovms.NewFromConfig(s.settings).GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &id})
	if err == nil && vm.State != want {
		err = fmt.Errorf("%s is %s, not %s", id, vm.State, want)
	}
	return err
}

// checkLogged looks in the group that the file names.
func (s stage) checkLogged(ctx context.Context, text string) error {
	input := &cloudwatchlogs.FilterLogEventsInput{LogGroupName: aws.String(s.logGroup()), FilterPattern: aws.String(strconv.Quote(text))}
	for pages := cloudwatchlogs.NewFilterLogEventsPaginator(cloudwatchlogs.NewFromConfig(s.settings), input); pages.HasMorePages(); {
		if page, err := pages.NextPage(ctx); err != nil || len(page.Events) > 0 {
			return err
		}
	}
	return fmt.Errorf("%q has not reached the log group %s", text, s.logGroup())
}
