package selfhosted

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// ActionRemove is for the image of a sandbox that the file no longer has.
const ActionRemove wire.Action = "Remove"

// Change is what a deploy does to one image.
type Change struct {
	Action             wire.Action
	Sandbox, ImageName string

	deployment deployment
	// files is nil for an artifact in S3.
	files *artifact.Files
	// removed is set for ActionRemove.
	removed wire.Image
	// isFirst says that the image is known to have no version that works.
	isFirst bool
}

// Plan returns what Apply must do, and changes nothing. The server validates every sandbox's settings.
func (s *Stage) Plan(ctx context.Context, force bool) ([]Change, error) {
	s.noteWhatIsLeftOut()
	deployed, err := s.Images(ctx)
	if err != nil {
		return nil, err
	}
	var changes []Change
	for i := range s.service.Sandboxes {
		sandbox := &s.service.Sandboxes[i]
		change, err := s.planSandbox(ctx, sandbox, force)
		if err != nil {
			return nil, fmt.Errorf("sandbox %s: %w", sandbox.Name, err)
		}
		if change.Action != wire.ActionNone {
			changes = append(changes, change)
		}
	}
	for _, image := range deployed {
		if !slices.ContainsFunc(s.service.Sandboxes, func(sandbox config.Sandbox) bool { return sandbox.ImageName == image.Name }) {
			changes = append(changes, Change{Action: ActionRemove, Sandbox: image.Sandbox, ImageName: image.Name, removed: image})
		}
	}
	return changes, nil
}

func (s *Stage) planSandbox(ctx context.Context, sandbox *config.Sandbox, force bool) (change Change, err error) {
	if s.URL.Scheme == "http" && !hostname.IsLoopback(s.URL.Host) {
		const inClear = "its %s would cross the network in clear\nGive --endpoint an https URL"
		if len(sandbox.Egress.Secrets) > 0 {
			return change, fmt.Errorf(inClear, "egress.secrets")
		}
		if len(sandbox.Build.Secrets) > 0 {
			return change, fmt.Errorf(inClear, "build.secrets")
		}
	}
	change = Change{Sandbox: sandbox.Name, ImageName: sandbox.ImageName}
	uri := sandbox.Artifact
	if !sandbox.InS3() {
		var notices []string
		if change.files, notices, err = artifact.Select(s.service.ArtifactRules(sandbox)); err != nil {
			return change, err
		}
		for _, notice := range notices {
			s.note("%s", notice)
		}
		if uri, err = uploadURI(change.files); err != nil {
			return change, err
		}
	}
	change.deployment = s.describe(sandbox, uri)
	change.deployment.Force = force

	var plan wire.Plan
	err = s.whileBusy(ctx, sandbox.ImageName, func() error {
		body, err := caller.JSON(change.deployment)
		if err != nil {
			return err
		}
		return s.call(ctx, http.MethodPost, s.path+"/plans", body, &plan)
	})
	change.Action = plan.Action
	change.deployment.BuildSecrets = sandbox.Build.Secrets // only the build needs them
	return change, err
}

// whileBusy repeats a call for as long as the image is locked, as by the build of another deploy.
func (s *Stage) whileBusy(ctx context.Context, image string, call func() error) error {
	poller := account.NewPoller(time.Second)
	for announced := false; ; announced = true {
		if err := call(); !account.HasCode(err, "ConflictException") {
			return err
		}
		if !announced {
			s.note("Waiting for an earlier change to %s to end. If it is a build that is stuck, `sandpit cancel` ends it.", image)
		}
		if err := poller.Wait(ctx); err != nil {
			return err
		}
	}
}

// Apply stops at the first failure. A sandbox whose build fails keeps the version that it had.
func (s *Stage) Apply(ctx context.Context, changes []Change) error {
	for _, change := range changes {
		var err error
		if change.Action == ActionRemove {
			err = s.removeImage(ctx, change.removed)
		} else {
			err = s.build(ctx, change)
		}
		if err != nil {
			return fmt.Errorf("sandbox %s: %w", change.Sandbox, err)
		}
	}
	if prune := s.service.Prune; prune.Automatic && len(changes) > 0 {
		return s.Prune(ctx, deploy.PruneOptions{Keep: prune.Number})
	}
	return nil
}

// removeImage deletes an image. If the image has MicroVMs, it is left for a later deploy.
func (s *Stage) removeImage(ctx context.Context, image wire.Image) error {
	live, err := s.liveMicroVMs(ctx, image)
	if err != nil {
		return err
	}
	if len(live) > 0 {
		s.note("Warning: the file no longer has sandbox %s, but its image stays while it has MicroVMs (%d)", image.Sandbox, len(live))
		return nil
	}
	return s.deleteImage(ctx, image)
}
