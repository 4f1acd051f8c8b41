package bucket

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// An account's services share one bucket in each region, which Serverless Framework finds in the same way.
const (
	SharedParameter = "/serverless-framework/deployment/s3-bucket"
	sharedPrefix    = "serverless-framework-deployments-"
)

type sharedRecord struct {
	Name   string `json:"bucketName"`
	Region string `json:"bucketRegion"`
}

// FindShared returns the name of the shared bucket, or "" if none has been chosen.
func FindShared(ctx context.Context, settings aws.Config) (string, error) {
	found, err := ssm.NewFromConfig(settings).GetParameter(ctx, &ssm.GetParameterInput{Name: aws.String(SharedParameter)})
	if account.HasCode(err, "ParameterNotFound") {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("looking for the deployment bucket: %w", err)
	}
	var record sharedRecord
	if json.Unmarshal([]byte(aws.ToString(found.Parameter.Value)), &record) != nil || record.Name == "" {
		return "", fmt.Errorf("the SSM parameter %s does not hold JSON with a bucketName\nFix it, or set provider.deploymentBucket", SharedParameter)
	}
	return record.Name, nil
}

// PlanShared picks a name for the shared bucket. It is random, so that no other account can create that bucket first.
func PlanShared(region string) string {
	return fmt.Sprintf("%s%s-%.13s", sharedPrefix, region, uuid.NewString())
}

// EnsureShared creates the shared bucket if necessary, and returns its name. That is planned, unless another deployment has
// already recorded a name.
func EnsureShared(ctx context.Context, settings aws.Config, planned string) (name string, err error) {
	if name, err = FindShared(ctx, settings); err == nil && name == "" {
		name, err = recordShared(ctx, settings, planned)
	}
	if err != nil {
		return "", err
	}
	api := account.S3(settings)
	_, err = api.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &name})
	if isMissing(err) {
		err = createVersioned(ctx, api, name)
	}
	if err != nil {
		return "", fmt.Errorf("preparing the deployment bucket %s: %w", name, err)
	}
	return name, nil
}

func recordShared(ctx context.Context, settings aws.Config, name string) (string, error) {
	record, err := json.Marshal(sharedRecord{name, settings.Region})
	if err != nil {
		return "", err
	}
	_, err = ssm.NewFromConfig(settings).PutParameter(ctx, &ssm.PutParameterInput{
		Name: aws.String(SharedParameter), Type: ssmtypes.ParameterTypeString, Value: aws.String(string(record)),
	})
	if account.HasCode(err, "ParameterAlreadyExists") { // another deployment got there first
		return FindShared(ctx, settings)
	}
	return name, err
}

func createVersioned(ctx context.Context, api *s3.Client, name string) error {
	input := &s3.CreateBucketInput{Bucket: &name}
	if region := api.Options().Region; region != "us-east-1" { // the default, which S3 refuses to have named
		input.CreateBucketConfiguration = &types.CreateBucketConfiguration{LocationConstraint: types.BucketLocationConstraint(region)}
	}
	if _, err := api.CreateBucket(ctx, input); err != nil && !account.HasCode(err, "BucketAlreadyOwnedByYou") {
		return err
	}
	_, err := api.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{
		Bucket: &name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	return err
}
