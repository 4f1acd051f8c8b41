//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

// imageProperties are those of AWS::Lambda::MicrovmImage that the minimal example has a use for.
type imageProperties struct {
	Name, BaseImageArn, BaseImageVersion string
	CodeArtifact                         struct{ URI string }
	Logging                              struct{ CloudWatch types.CloudWatchLogging }
	Resources                            []types.Resources
}

func (s *standIn) imageOf(ctx context.Context, stack string) (imageProperties, error) {
	found, err := cloudformation.NewFromConfig(s.settings).GetTemplate(ctx, &cloudformation.GetTemplateInput{StackName: &stack})
	if err != nil {
		return imageProperties{}, err
	}
	var template struct {
		Resources struct {
			AppImage struct{ Properties imageProperties }
		}
	}
	err = json.Unmarshal([]byte(*found.TemplateBody), &template)
	return template.Resources.AppImage.Properties, err
}

// createImage does CloudFormation's part, which moto skips: it has the server build the stack's zip from the bucket.
func (s *standIn) createImage(ctx context.Context, stack string) error {
	image, err := s.imageOf(ctx, stack)
	if err != nil {
		return err
	}
	created, err := s.microVMs.CreateMicrovmImage(ctx, &lambdamicrovms.CreateMicrovmImageInput{
		Name: &image.Name, BaseImageArn: &image.BaseImageArn, BaseImageVersion: &image.BaseImageVersion, Resources: image.Resources,
		CodeArtifact: &types.CodeArtifactMemberUri{Value: image.CodeArtifact.URI},
		Logging:      &types.LoggingMemberCloudWatch{Value: image.Logging.CloudWatch},
		BuildRoleArn: aws.String("arn:aws:iam::" + arn.LocalAccount + ":role/build"), // the server uses none
	})
	if err != nil {
		return err
	}
	state, err := s.awaitImage(ctx, *created.ImageArn, types.MicrovmImageStateCreating)
	if err == nil && state != types.MicrovmImageStateCreated {
		err = fmt.Errorf("the build left %s in %s", image.Name, state)
	}
	return err
}

// deleteImage fails while the image has a MicroVM, as on AWS.
func (s *standIn) deleteImage(ctx context.Context, stack string) error {
	image, err := s.imageOf(ctx, stack)
	if err != nil {
		return err
	}
	imageARN := arn.Image(region, image.Name)
	if _, err := s.microVMs.DeleteMicrovmImage(ctx, &lambdamicrovms.DeleteMicrovmImageInput{ImageIdentifier: &imageARN}); err != nil {
		return err
	}
	if _, err := s.awaitImage(ctx, imageARN, types.MicrovmImageStateDeleting); !account.HasCode(err, "ResourceNotFoundException") {
		return err
	}
	return nil
}

// awaitImage returns the state that follows the given one.
func (s *standIn) awaitImage(ctx context.Context, imageARN string, during types.MicrovmImageState) (types.MicrovmImageState, error) {
	for {
		image, err := s.microVMs.GetMicrovmImage(ctx, &lambdamicrovms.GetMicrovmImageInput{ImageIdentifier: &imageARN})
		if err != nil {
			return "", err
		}
		if image.State != during {
			return image.State, nil
		}
		time.Sleep(100 * time.Millisecond)
	}
}
