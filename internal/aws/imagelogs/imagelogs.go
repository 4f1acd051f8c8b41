// Package imagelogs finds where an image's output is meant to go. A launch must say so itself, since AWS does not take it from the image.
package imagelogs

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Of returns the logging of a version or, if that is empty, of the latest active one.
// It is nil if the image has none, or may not be read, or does not exist, which a launch then reports.
func Of(ctx context.Context, api *lambdamicrovms.Client, image, version string) (types.Logging, error) {
	if version == "" {
		found, err := api.GetMicrovmImage(ctx, &lambdamicrovms.GetMicrovmImageInput{ImageIdentifier: &image})
		if err != nil || aws.ToString(found.LatestActiveImageVersion) == "" {
			return nil, unlessRefused(err)
		}
		version = *found.LatestActiveImageVersion
	}
	found, err := api.GetMicrovmImageVersion(ctx, &lambdamicrovms.GetMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: &version})
	if err != nil {
		return nil, unlessRefused(err)
	}
	return found.Logging, nil
}

func unlessRefused(err error) error {
	reply, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if err == nil || answered && reply.HTTPStatusCode()/100 == 4 && reply.HTTPStatusCode() != http.StatusTooManyRequests {
		return nil
	}
	return fmt.Errorf("reading where the image's logs go: %w", err)
}
