package selfhosted

import (
	"context"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

// EnsureImage returns the image of a service's only sandbox, and deploys it only if it has never been built. So once it
// has been, a key that may not deploy can use it. Callers that come together share one build.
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
	return imageARN, s.whileBusy(ctx, sandbox.ImageName, func() error {
		change, err := s.planSandbox(ctx, sandbox, false)
		if err != nil || change.Action == wire.ActionNone {
			return err
		}
		return s.build(ctx, change)
	})
}
