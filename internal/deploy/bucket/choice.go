package bucket

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// Choice is the bucket that a deploy would use. With neither Shared nor InStack, the configuration names it.
type Choice struct {
	// Name ends in * if the rest is yet to be chosen.
	Name            string
	Shared, InStack bool
	// New says that the deploy would create it.
	New bool
}

// SharedPattern matches any name of a region's shared bucket.
func SharedPattern(region string) string { return sharedPrefix + region + "-*" }

// DefaultKey returns the customer's KMS key under which the bucket puts an upload that asks for no encryption, or "".
func (b *Bucket) DefaultKey(ctx context.Context) (string, error) {
	found, err := b.api.GetBucketEncryption(ctx, &s3.GetBucketEncryptionInput{Bucket: &b.Name})
	if account.HasCode(err, "ServerSideEncryptionConfigurationNotFoundError") {
		return "", nil
	}
	if err != nil || found.ServerSideEncryptionConfiguration == nil {
		return "", err
	}
	for _, rule := range found.ServerSideEncryptionConfiguration.Rules {
		if byDefault := rule.ApplyServerSideEncryptionByDefault; byDefault != nil {
			if key := aws.ToString(byDefault.KMSMasterKeyID); !strings.Contains(key, "alias/aws/") {
				return key, nil
			}
		}
	}
	return "", nil
}
