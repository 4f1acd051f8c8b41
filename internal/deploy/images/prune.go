package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// deletionTimeout is far more than the 40 seconds that deleting a version can take.
const deletionTimeout = 10 * time.Minute

// PrunableVersions returns the versions of an image that may be deleted, oldest first. It keeps the live version, the keep versions
// before it, and any that the given MicroVMs use.
func (c *Client) PrunableVersions(ctx context.Context, image string, keep int, microVMs []types.MicrovmItem) ([]string, error) {
	found, err := c.api.GetMicrovmImage(ctx, &lambdamicrovms.GetMicrovmImageInput{ImageIdentifier: &image})
	if err != nil {
		return nil, err
	}
	versions, err := c.Versions(ctx, image)
	return prunable(versions, aws.ToString(found.LatestActiveImageVersion), keep, microVMs), err
}

// prunable expects versions newest first.
func prunable(versions []types.MicrovmImageVersionSummary, live string, keep int, microVMs []types.MicrovmItem) (old []string) {
	for _, summary := range versions {
		version, mayDelete := aws.ToString(summary.ImageVersion), false
		switch summary.State {
		case types.MicrovmImageVersionStateFailed, types.MicrovmImageVersionStateDeleteFailed:
			mayDelete = version != live
		case types.MicrovmImageVersionStateSuccessful:
			if live == "" { // no version is active, so the newest counts as live
				live = version
			}
			if compareVersions(version, live) < 0 {
				mayDelete, keep = keep <= 0, keep-1
			}
		}
		if mayDelete && !inUse(version, microVMs) {
			old = append(old, version)
		}
	}
	if len(old) > 0 && len(old) == len(versions) { // AWS refuses to delete the last
		old = old[1:]
	}
	slices.Reverse(old)
	return old
}

func inUse(version string, microVMs []types.MicrovmItem) bool {
	return slices.ContainsFunc(microVMs, func(vm types.MicrovmItem) bool {
		return vm.State != types.MicrovmStateTerminating && vm.State != types.MicrovmStateTerminated &&
			compareVersions(aws.ToString(vm.ImageVersion), version) == 0
	})
}

// DeleteVersion deletes one version, and waits until it is gone.
func (c *Client) DeleteVersion(ctx context.Context, image, version string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, deletionTimeout, fmt.Errorf("it was still there after %s", deletionTimeout))
	defer cancel()
	poller := account.NewPoller(2 * time.Second)
	for {
		_, err := c.api.DeleteMicrovmImageVersion(ctx, &lambdamicrovms.DeleteMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: &version})
		if err == nil || IsMissing(err) {
			break
		}
		if account.HasCode(err, "ConflictException") { // the image is locked, as by the deletion before
			err = poller.Wait(ctx)
		}
		if err != nil {
			return err
		}
	}
	for {
		found, err := c.api.GetMicrovmImageVersion(ctx, &lambdamicrovms.GetMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: &version})
		switch {
		case IsMissing(err), err == nil && found.State == types.MicrovmImageVersionStateDeleted:
			return nil
		case err != nil:
			return err
		case found.State == types.MicrovmImageVersionStateDeleteFailed:
			return errors.New("AWS could not delete it: " + aws.ToString(found.StateReason))
		}
		if err := poller.Wait(ctx); err != nil {
			return err
		}
	}
}
