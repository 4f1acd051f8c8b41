package selfhosted

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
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
	for poller := account.NewPoller(time.Second); ; {
		change, err := s.planSandbox(ctx, sandbox, false) // which waits for another caller's build
		if err == nil && change.Action != wire.ActionNone {
			err = s.build(ctx, change)
		}
		if !account.HasCode(err, "ConflictException") { // a conflict is a build that began between the two calls
			return imageARN, err
		}
		if err := poller.Wait(ctx); err != nil {
			return "", err
		}
	}
}
