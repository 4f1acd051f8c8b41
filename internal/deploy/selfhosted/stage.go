package selfhosted

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
	"github.com/sandpit/sandpit/internal/deploy/images"
)

// Stage is one stage of a service on a server.
type Stage struct {
	*Server
	service *config.Service
	path    string
	note    func(format string, args ...any)
}

// Stage returns a Stage that prints progress with note. It sends no request.
func (s *Server) Stage(service *config.Service, note func(format string, args ...any)) *Stage {
	return &Stage{s, service, "/services/" + url.PathEscape(service.Name) + "/stages/" + url.PathEscape(service.Stage), note}
}

// Images returns what is deployed, including sandboxes that the file no longer has.
func (s *Stage) Images(ctx context.Context) ([]wire.Image, error) {
	var stage wire.Stage
	err := s.call(ctx, http.MethodGet, s.path, caller.Payload{}, &stage)
	return stage.Images, err
}

// Deployed is Images that fails if there are none.
func (s *Stage) Deployed(ctx context.Context) ([]wire.Image, error) {
	deployed, err := s.Images(ctx)
	if err == nil && len(deployed) == 0 {
		err = fmt.Errorf("stage %s of %s is not deployed at %s in %s\nCheck --stage and --region, or run `sandpit deploy --endpoint %[3]s`",
			s.service.Stage, s.service.Name, s.URL, s.service.Region)
	}
	return deployed, err
}

// Remove deletes the stage's images. Unless told to terminate them, it deletes none while any has MicroVMs.
func (s *Stage) Remove(ctx context.Context, terminate bool) error {
	deployed, err := s.Deployed(ctx)
	if err != nil {
		return err
	}
	var live []types.MicrovmItem
	for _, image := range deployed {
		microVMs, err := s.liveMicroVMs(ctx, image)
		if err != nil {
			return err
		}
		live = append(live, microVMs...)
	}
	if len(live) > 0 && !terminate {
		return fmt.Errorf("the stage still has MicroVMs (%d), so nothing was removed\nAdd --terminate to end them", len(live))
	}
	if err := deploy.Terminate(ctx, s.MicroVMs, live, s.note); err != nil {
		return err
	}
	for _, image := range deployed {
		if err := s.deleteImage(ctx, image); err != nil {
			return fmt.Errorf("sandbox %s: %w", image.Sandbox, err)
		}
	}
	s.noteSavesLeft(ctx, deployed)
	return nil
}

// noteSavesLeft names the saves that came from these images, or may have. They hold users' work, so they outlast the stage.
func (s *Stage) noteSavesLeft(ctx context.Context, removed []wire.Image) {
	all, err := s.MicroVMs.Images(ctx)
	if err != nil {
		s.note("Any saves of the stage's MicroVMs are left, and could not be listed: %v", err)
	}
	for _, image := range all {
		descends := slices.ContainsFunc(removed, func(built wire.Image) bool { return built.ARN == image.Origin })
		if image.Saved && (descends || image.Origin == "") {
			s.note("Left the save %s. To delete it: sandpit images remove %[1]s --endpoint %s", image.Name, s.URL)
		}
	}
}

func (s *Stage) liveMicroVMs(ctx context.Context, image wire.Image) ([]types.MicrovmItem, error) {
	microVMs, err := s.MicroVMs.List(ctx, image.ARN)
	return slices.DeleteFunc(microVMs, func(vm types.MicrovmItem) bool { return vm.State == types.MicrovmStateTerminated }), err
}

// deleteImage waits until the image is gone.
func (s *Stage) deleteImage(ctx context.Context, image wire.Image) error {
	s.note("Deleting the image %s", image.Name)
	if image.State != wire.Deleting {
		if _, err := s.api.DeleteMicrovmImage(ctx, &lambdamicrovms.DeleteMicrovmImageInput{ImageIdentifier: &image.ARN}); err != nil {
			return err
		}
	}
	for poller := account.NewPoller(500 * time.Millisecond); ; {
		switch found, err := s.api.GetMicrovmImage(ctx, &lambdamicrovms.GetMicrovmImageInput{ImageIdentifier: &image.ARN}); {
		case images.IsMissing(err):
			return nil
		case err != nil:
			return err
		case found.State != types.MicrovmImageStateDeleting:
			return errors.New("the server could not delete its image; the server's log says why")
		}
		if err := poller.Wait(ctx); err != nil {
			return err
		}
	}
}

// Prune deletes old versions, by the same rules as on AWS. The server keeps no zips.
func (s *Stage) Prune(ctx context.Context, options deploy.PruneOptions) error {
	deployed, err := s.Deployed(ctx)
	if err != nil {
		return err
	}
	if options.Sandbox != "" {
		if _, err := s.service.Sandbox(options.Sandbox); err != nil {
			return err
		}
		deployed = slices.DeleteFunc(deployed, func(image wire.Image) bool { return image.Sandbox != options.Sandbox })
		if len(deployed) == 0 {
			s.note("Skipping sandbox %s, which is not deployed", options.Sandbox)
		}
	}
	for _, image := range deployed {
		if err := deploy.PruneImage(ctx, s.MicroVMs, s.images, image.Sandbox, image.ARN, options, s.note); err != nil {
			return fmt.Errorf("pruning sandbox %s: %w", image.Sandbox, err)
		}
	}
	return nil
}
