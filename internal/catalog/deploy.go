package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Owner is the sandbox that an image was deployed from.
type Owner struct {
	Service string `json:"service"`
	Stage   string `json:"stage"`
	Sandbox string `json:"sandbox"`
}

// Deployment is what one sandbox's image should be.
type Deployment struct {
	Owner        Owner
	Region, Name string
	Config       Config
	Tags         map[string]string
	Additions    Additions
	// Force builds it even if nothing has changed, or the image is another's.
	Force bool
}

// Action is what a deployment does to its image.
type Action string

const (
	ActionCreate Action = "Create"
	ActionUpdate Action = "Update"
	ActionNone   Action = "None"
)

// Deployed returns the images of a service's stage, by name.
func (c *Catalog) Deployed(region, service, stage string) []Image {
	images := slices.DeleteFunc(c.Images(region), func(image Image) bool { return image.Owner.Service != service || image.Owner.Stage != stage })
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return images
}

// Plan says what Deploy would do, or why it would refuse.
func (c *Catalog) Plan(d Deployment) (Action, error) {
	var artifactErr error
	config := d.Config.WithDefaults(d.Region)
	if !config.CodeArtifact.IsUpload() {
		artifactErr = checkArtifact(config.CodeArtifact)
	}
	if err := cmp.Or(artifactErr, config.checkSettings(d.Region), config.checkApp(d.Additions), checkTags(d.Tags)); err != nil {
		return "", err
	}

	image, err := c.Image(arn.Image(d.Region, d.Name))
	live := image.Version(image.LatestActive())
	switch {
	case err != nil:
		return ActionCreate, nil
	case image.published:
		return "", errPublished(image)
	case image.busy():
		return "", errBusy(image)
	case d.Force:
		return ActionUpdate, nil
	case image.Owner == Owner{}:
		return "", fault.Invalid.Errorf("The image %s was made through the API. Delete it, or take it over with --force.", image.Name)
	case image.Owner.Service != d.Owner.Service || image.Owner.Stage != d.Owner.Stage:
		return "", fault.Invalid.Errorf("The image %s belongs to stage %q of the service %q. Rename one of them, or take it over with --force.",
			image.Name, image.Owner.Stage, image.Owner.Service)
	case live == nil || live.Result == nil || live.Fingerprint == "":
		return ActionUpdate, nil // without the key, whose first use writes it
	}
	fingerprint, err := c.fingerprint(d)
	if err != nil {
		return "", err
	}
	if fingerprint == live.Fingerprint {
		return ActionNone, nil
	}
	return ActionUpdate, nil
}

func (c *Catalog) fingerprint(d Deployment) (string, error) {
	key, err := c.key()
	if err != nil {
		return "", err
	}
	whole, err := json.Marshal([]any{d.Owner, d.Config.WithDefaults(d.Region), d.Tags, d.Additions})
	return key.Fingerprint(whole), err
}

// Deploy starts building a version, changed or not. The upload is nil for a zip in S3.
func (c *Catalog) Deploy(ctx context.Context, d Deployment, upload *Upload) (Image, error) {
	zip := ""
	if upload != nil {
		zip = upload.file.Name()
	}
	image, err := write(ctx, c, func(w *writer) (Image, error) { return w.deploy(d, zip) })
	if err == nil && upload != nil {
		upload.taken = true
	}
	return image, err
}

func (w *writer) deploy(d Deployment, zip string) (Image, error) {
	c := w.c
	if _, err := c.Plan(d); err != nil {
		return Image{}, err
	}
	image := newImage(d.Region, d.Name)
	if existing, err := c.Image(image.ARN); err == nil {
		image = existing
		image.State = Updating
	}
	image.Owner, image.Tags, image.Template = d.Owner, d.Tags, false
	fingerprint, err := c.fingerprint(d)
	if err != nil {
		return Image{}, err
	}
	sealed, err := c.seal(image, d.Additions)
	if err != nil {
		return Image{}, err
	}
	version := c.addVersion(&image, d.Config.WithDefaults(d.Region))
	version.Sealed, version.Fingerprint = sealed, fingerprint
	return image, w.startBuild(image, d.Additions.Build.Secrets, zip, nil)
}
