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

// deletionLimit is far beyond the 40 seconds that deleting a version has been seen to take.
const deletionLimit = 10 * time.Minute

// Surplus returns the versions of an image that may go, oldest first. Beside the
// live one, keep older ones stay, and those of the given MicroVMs.
func (c *Client) Surplus(ctx context.Context, image string, keep int, microVMs []types.MicrovmItem) ([]string, error) {
	found, err := c.api.GetMicrovmImage(ctx, &lambdamicrovms.GetMicrovmImageInput{ImageIdentifier: &image})
	if err != nil {
		return nil, err
	}
	versions, err := c.versions(ctx, image)
	return surplus(versions, aws.ToString(found.LatestActiveImageVersion), keep, microVMs), err
}

// surplus takes versions newest first.
func surplus(versions []types.MicrovmImageVersionSummary, live string, keep int, microVMs []types.MicrovmItem) (doomed []string) {
	for _, summary := range versions {
		version, spare := aws.ToString(summary.ImageVersion), false
		switch summary.State {
		case types.MicrovmImageVersionStateFailed, types.MicrovmImageVersionStateDeleteFailed:
			spare = version != live
		case types.MicrovmImageVersionStateSuccessful:
			if live == "" { // none is active: the newest stands in
				live = version
			}
			if compareVersions(version, live) < 0 {
				spare, keep = keep <= 0, keep-1
			}
		}
		if spare && !inUse(version, microVMs) {
			doomed = append(doomed, version)
		}
	}
	if len(doomed) > 0 && len(doomed) == len(versions) { // AWS refuses to delete the last
		doomed = doomed[1:]
	}
	slices.Reverse(doomed)
	return doomed
}

func inUse(version string, microVMs []types.MicrovmItem) bool {
	return slices.ContainsFunc(microVMs, func(vm types.MicrovmItem) bool {
		return vm.State != types.MicrovmStateTerminating && vm.State != types.MicrovmStateTerminated &&
			compareVersions(aws.ToString(vm.ImageVersion), version) == 0
	})
}

// DeleteVersion deletes one version, and waits until it is gone.
func (c *Client) DeleteVersion(ctx context.Context, image, version string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, deletionLimit, fmt.Errorf("it was still there after %s", deletionLimit))
	defer cancel()
	poller := account.NewPoller(2 * time.Second)
	for {
		_, err := c.api.DeleteMicrovmImageVersion(ctx, &lambdamicrovms.DeleteMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: &version})
		if err == nil || IsMissing(err) {
			break
		}
		if account.HasCode(err, "ConflictException") { // the image is locked, as by the deletion before
			err = poller.Pause(ctx)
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
		if err := poller.Pause(ctx); err != nil {
			return err
		}
	}
}
