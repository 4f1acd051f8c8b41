package selfhosted

import (
	"context"
	"net/http"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
)

// CancelBuild ends an image's build, and returns its version, which is empty if none was under way.
func (s *Server) CancelBuild(ctx context.Context, imageARN string) (string, error) {
	versions, err := s.images.Versions(ctx, imageARN)
	for _, item := range versions {
		if item.State != types.MicrovmImageVersionStatePending && item.State != types.MicrovmImageVersionStateInProgress {
			continue
		}
		version := aws.ToString(item.ImageVersion)
		err := s.cancel(ctx, imageARN, version)
		if hasEnded(err) {
			return "", nil
		}
		return version, err
	}
	return "", err
}

func (s *Server) cancel(ctx context.Context, imageARN, version string) error {
	return s.call(ctx, http.MethodPost, "/images/"+url.PathEscape(imageARN)+"/versions/"+url.PathEscape(version)+"/cancel", caller.Payload{}, nil)
}

// hasEnded reports whether a cancellation came too late.
func hasEnded(err error) bool { return account.HasCode(err, "ConflictException") }

// cancelInterrupted ends the build of a deploy whose context has ended.
func (s *Stage) cancelInterrupted(ctx context.Context, build wire.Build) {
	ctx, cancel := account.CleanupContext(ctx)
	defer cancel()
	switch err := s.cancel(ctx, build.ImageARN, build.Version); {
	case err == nil:
		s.note("Cancelled the build of version %s. Any earlier version is still the live one.", build.Version)
	case hasEnded(err):
		s.note("The build of version %s had already ended.", build.Version)
	case account.HasCode(err, "UnknownOperationException"):
		s.note("The server is too old to cancel a build, and goes on with it.")
	default:
		s.note("The server may be going on with that build: %v\nEnd it with `sandpit cancel --endpoint %s`", err, s.URL)
	}
}
