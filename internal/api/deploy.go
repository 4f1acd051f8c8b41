package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// maxUploads may be arriving at once.
const maxUploads = 8

func (s *server) getStage(c call) (any, error) {
	stage := wire.Stage{Images: []wire.Image{}}
	for _, image := range s.Catalog.Deployed(c.Region, c.request.PathValue("service"), c.request.PathValue("stage")) {
		if s.Control.MayUse(c.Caller, image.ARN) {
			stage.Images = append(stage.Images, wire.Image{Sandbox: image.Owner.Sandbox, Name: image.Name, ARN: image.ARN, Version: image.LatestActive(), State: wire.State(image.State)})
		}
	}
	return stage, nil
}

func (s *server) planDeployment(c call) (any, error) {
	d, _, err := s.readDeployment(c)
	if err != nil {
		return nil, err
	}
	action, err := s.Catalog.Plan(d)
	return wire.Plan{Action: wire.Action(action)}, err
}

// deploy takes a deployment's JSON and, straight after it, the zip.
func (s *server) deploy(c call) (any, error) {
	select {
	case s.uploads <- struct{}{}:
		defer func() { <-s.uploads }()
	default:
		return nil, fault.Conflict.Errorf("The server is already taking %d uploads. Try again in a moment.", maxUploads)
	}
	d, rest, err := s.readDeployment(c)
	if err != nil {
		return nil, err
	}
	if c.request.ContentLength > unzip.MaxZipBytes+wire.MaxBodyBytes {
		return nil, fault.Invalid.Errorf("%v", unzip.ErrTooLarge)
	}
	// Even with no zip, the body is read to its end, where its hash is checked.
	zip, err := s.Catalog.NewUpload(c.request.Context(), max(c.request.ContentLength, 0))
	if err != nil {
		return nil, err
	}
	defer zip.Close()
	buffered := bufio.NewWriterSize(zip, 1<<20)
	size, err := io.Copy(buffered, io.LimitReader(rest, unzip.MaxZipBytes+1))
	if err == nil {
		err = buffered.Flush()
	}
	if err != nil {
		return nil, fmt.Errorf("receiving the zip: %w", err)
	}
	if size > unzip.MaxZipBytes {
		return nil, fault.Invalid.Errorf("%v", unzip.ErrTooLarge)
	}
	var uploaded *catalog.Upload
	if d.Config.CodeArtifact.IsUpload() {
		uploaded = zip
	}
	image, err := s.Catalog.Deploy(c.request.Context(), d, uploaded)
	if err != nil {
		return nil, err
	}
	version := image.Versions[len(image.Versions)-1]
	return wire.Build{ImageARN: image.ARN, Version: version.Name, StartedAt: version.CreatedAt}, nil
}

func (s *server) cancelBuild(c call) (any, error) {
	imageARN, err := s.Control.ImageARN(c.Call, c.request.PathValue("image"))
	if err != nil {
		return nil, err
	}
	version, err := s.Catalog.CancelBuild(c.request.Context(), imageARN, c.request.PathValue("version"))
	if err != nil {
		return nil, err
	}
	return wire.CancelledBuild{ImageARN: imageARN, Version: version.Name, State: wire.State(version.State), Reason: version.Failure.Reason}, nil
}

// readDeployment checks all that the catalog does not, and returns the rest of the body.
func (s *server) readDeployment(c call) (d catalog.Deployment, rest io.Reader, err error) {
	var given wire.Deployment[json.RawMessage]
	decoder := json.NewDecoder(io.LimitReader(c.request.Body, wire.MaxBodyBytes))
	decoder.DisallowUnknownFields() // a newer client's rule must not be dropped in silence
	if err := decoder.Decode(&given); err != nil {
		return d, nil, fault.Invalid.Errorf("The deployment is not JSON of at most %d bytes that this server knows (%v). Is the client newer than the server?", wire.MaxBodyBytes, err)
	}
	var image wire.ImageSettings
	if err := model.Operations()["CreateMicrovmImage"].DecodeBody(bytes.NewReader(given.Image), &image); err != nil {
		return d, nil, err
	}
	c.Resource = arn.Image(c.Region, image.Name)
	additions := storedAdditions(given.Additions)
	additions.Build.Secrets = given.BuildSecrets
	if err := errors.Join(s.CheckEgress(additions.Egress), additions.Observability.Check(), additions.Build.Check()); err != nil {
		return d, nil, fault.Invalid.Errorf("%v", err)
	}
	d = catalog.Deployment{
		Owner:  catalog.Owner{Service: c.request.PathValue("service"), Stage: c.request.PathValue("stage"), Sandbox: given.Sandbox},
		Region: c.Region, Name: image.Name, Config: StoredConfig(image.Config), Tags: image.Tags, Additions: additions, Force: given.Force,
	}
	return d, io.MultiReader(decoder.Buffered(), c.request.Body), s.Control.CheckEgressConnectors(c.Call, image.EgressConnectors)
}
