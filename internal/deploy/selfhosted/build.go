package selfhosted

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/docker/go-units"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

var errBuildFailed = errors.New("failed to build")

func uploadURI(files *artifact.Files) (string, error) {
	digest, err := files.Digest()
	return wire.UploadScheme + digest, err
}

func (s *Stage) build(ctx context.Context, change Change) error {
	// The body is written out first, since its hash is signed.
	spool, err := os.CreateTemp("", "sandpit-upload-")
	if err != nil {
		return err
	}
	defer os.Remove(spool.Name())
	defer spool.Close()
	body, err := change.writeTo(spool)
	if err != nil {
		return err
	}
	if change.files != nil {
		s.note("Uploading %s (%s)", change.Sandbox, units.HumanSizeWithPrecision(float64(body.Size), 3))
	}
	var started wire.Build
	if err := s.call(ctx, http.MethodPost, s.path+"/images", body, &started); err != nil {
		return err
	}
	s.note("Building %s as version %s of %s", change.Sandbox, started.Version, change.ImageName)
	err = s.follow(ctx, started)
	if ctx.Err() != nil {
		s.cancelInterrupted(ctx, started, change.isFirst)
	}
	if errors.Is(err, errBuildFailed) && !change.isFirst {
		return fmt.Errorf("%w\nAny earlier version is still the live one", err)
	}
	return err
}

func (c Change) writeTo(spool *os.File) (caller.Payload, error) {
	settings, err := json.Marshal(c.deployment)
	if err != nil {
		return caller.Payload{}, err
	}
	sum := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(spool, sum))
	sum.Write(settings) // they may hold secrets, and so stay off the disk
	if c.files != nil {
		if err := errors.Join(c.files.WriteZip(out), out.Flush()); err != nil {
			return caller.Payload{}, err
		}
		// Otherwise the server would store these files under the digest of the earlier ones.
		if uri, err := uploadURI(c.files); err != nil || uri != c.deployment.Image.CodeArtifact.URI {
			return caller.Payload{}, errors.New("its files changed during the deploy\nRun it again")
		}
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if size > unzip.MaxZipBytes {
		return caller.Payload{}, fmt.Errorf("%w\nLeave files out with .dockerignore", unzip.ErrTooLarge)
	}
	whole := io.MultiReader(bytes.NewReader(settings), io.NewSectionReader(spool, 0, size))
	return caller.Payload{Body: whole, Size: int64(len(settings)) + size, Hash: hex.EncodeToString(sum.Sum(nil))}, err
}

// follow shows a build's output until it ends.
func (s *Stage) follow(ctx context.Context, build wire.Build) error {
	output := s.NewLogReader(logs.Query{Source: build.ImageARN, MicroVM: logs.Builds, Since: build.StartedAt})
	for poller := account.NewPoller(300 * time.Millisecond); ; {
		version, err := s.api.GetMicrovmImageVersion(ctx, &lambdamicrovms.GetMicrovmImageVersionInput{ImageIdentifier: &build.ImageARN, ImageVersion: &build.Version})
		if err != nil {
			return err
		}
		// It waits after the build has ended too, so that the last lines are stored by then.
		if err := poller.Wait(ctx); err != nil {
			return err
		}
		if err := s.show(ctx, output); err != nil {
			return err
		}
		switch version.State {
		case types.MicrovmImageVersionStateSuccessful:
			return nil
		case types.MicrovmImageVersionStateFailed:
			return s.whyFailed(ctx, build)
		}
	}
}

func (s *Stage) show(ctx context.Context, output *LogReader) error {
	for {
		lines, err := output.Next(ctx)
		if len(lines) == 0 {
			return err
		}
		for _, line := range lines {
			s.note("  %s", line.Text)
		}
	}
}

func (s *Stage) whyFailed(ctx context.Context, build wire.Build) error {
	builds, err := s.api.ListMicrovmImageBuilds(ctx, &lambdamicrovms.ListMicrovmImageBuildsInput{ImageIdentifier: &build.ImageARN, ImageVersion: &build.Version})
	if err != nil || len(builds.Items) == 0 {
		return errors.Join(fmt.Errorf("version %s failed to build", build.Version), err)
	}
	return fmt.Errorf("version %s %w: %s", build.Version, errBuildFailed, aws.ToString(builds.Items[0].StateReason))
}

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
func (s *Stage) cancelInterrupted(ctx context.Context, build wire.Build, isFirst bool) {
	ctx, cancel := account.CleanupContext(ctx)
	defer cancel()
	switch err := s.cancel(ctx, build.ImageARN, build.Version); {
	case err == nil && isFirst:
		s.note("Cancelled the build of version %s.", build.Version)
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
