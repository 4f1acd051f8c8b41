// Package images asks AWS about MicroVM images: their base, their failed builds and their old versions.
package images

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

// Client acts on the images of one region.
type Client struct {
	settings aws.Config
	api      *lambdamicrovms.Client
}

// New returns a Client. It does not call AWS.
func New(settings aws.Config) *Client {
	return &Client{settings, lambdamicrovms.NewFromConfig(settings)}
}

// NewestBase returns the greatest version of AWS's base image.
func (c *Client) NewestBase(ctx context.Context) (string, error) {
	versions, err := c.BaseVersions(ctx)
	if err != nil {
		return "", fmt.Errorf("looking up the base image's version: %w", err)
	}
	if region := c.settings.Region; len(versions) == 0 {
		return "", fmt.Errorf("AWS lists no version of %s\nCheck that %s has Lambda MicroVMs, or give --base-image-version", arn.BaseImage(region), region)
	}
	return aws.ToString(versions[0].ImageVersion), nil
}

// BaseVersions returns the versions of AWS's base image, newest first.
func (c *Client) BaseVersions(ctx context.Context) (versions []types.ManagedMicrovmImageVersion, err error) {
	input := &lambdamicrovms.ListManagedMicrovmImageVersionsInput{ImageIdentifier: aws.String(arn.BaseImage(c.settings.Region))}
	for pages := lambdamicrovms.NewListManagedMicrovmImageVersionsPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		versions = append(versions, page.Items...)
	}
	slices.SortFunc(versions, func(a, b types.ManagedMicrovmImageVersion) int {
		return compareVersions(aws.ToString(b.ImageVersion), aws.ToString(a.ImageVersion))
	})
	return versions, nil
}

// Versions returns an image's versions, newest first.
func (c *Client) Versions(ctx context.Context, image string) (versions []types.MicrovmImageVersionSummary, err error) {
	input := &lambdamicrovms.ListMicrovmImageVersionsInput{ImageIdentifier: &image}
	for pages := lambdamicrovms.NewListMicrovmImageVersionsPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		versions = append(versions, page.Items...)
	}
	slices.SortFunc(versions, func(a, b types.MicrovmImageVersionSummary) int {
		return compareVersions(aws.ToString(b.ImageVersion), aws.ToString(a.ImageVersion))
	})
	return versions, nil
}

// SameVersion reports whether two spellings are of one version.
func SameVersion(a, b string) bool { return compareVersions(a, b) == 0 }

// compareVersions orders by number. AWS writes the same version as "1" and as "1.0".
func compareVersions(a, b string) int {
	majorA, minorA := parseVersion(a)
	majorB, minorB := parseVersion(b)
	return cmp.Or(cmp.Compare(majorA, majorB), cmp.Compare(minorA, minorB))
}

func parseVersion(version string) (major, minor int) {
	before, after, _ := strings.Cut(version, ".")
	major, _ = strconv.Atoi(before)
	minor, _ = strconv.Atoi(after)
	return major, minor
}

// IsMissing reports whether err says that an image, version or log group does not exist.
func IsMissing(err error) bool { return account.HasCode(err, "ResourceNotFoundException") }
