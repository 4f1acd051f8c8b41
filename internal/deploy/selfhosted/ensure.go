package selfhosted

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

// EnsureImage returns the image of a service's only sandbox, and deploys it only if it has never been built. So once it
// has been, a key that may not deploy can use it. Callers that come together share one build. If that fails, no image is left.
func (s *Stage) EnsureImage(ctx context.Context) (imageARN string, err error) {
	sandbox := &s.service.Sandboxes[0]
	imageARN = arn.Image(s.Region(), sandbox.ImageName)
	deployed, err := s.Images(ctx)
	if err != nil {
		return "", err
	}
	for _, image := range deployed {
		if image.Name == sandbox.ImageName && image.Version != "" && image.State != wire.Deleting {
			return imageARN, nil
		}
	}
	for poller := account.NewPoller(time.Second); ; {
		change, err := s.planSandbox(ctx, sandbox, false) // which waits for another caller's build
		if err == nil && change.Action != wire.ActionNone {
			change.isFirst = true
			if err = s.build(ctx, change); err != nil {
				s.deleteIfNeverBuilt(ctx, wire.Image{Name: sandbox.ImageName, ARN: imageARN})
			}
		}
		if !account.HasCode(err, "ConflictException") { // a conflict is a build that began between the two calls
			return imageARN, err
		}
		if err := poller.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// deleteIfNeverBuilt deletes an image only if all its builds have failed, since another caller may have begun one.
func (s *Stage) deleteIfNeverBuilt(ctx context.Context, image wire.Image) {
	ctx, cancel := account.CleanupContext(ctx)
	defer cancel()
	versions, err := s.images.Versions(ctx, image.ARN)
	if err != nil || len(versions) == 0 || slices.ContainsFunc(versions, func(v types.MicrovmImageVersionSummary) bool {
		return v.State != types.MicrovmImageVersionStateFailed
	}) {
		return
	}
	if err := s.deleteImage(ctx, image); err != nil {
		s.note("Warning: the empty image %s is left: %s", image.Name, account.Explain(err))
	}
}
