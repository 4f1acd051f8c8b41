package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/arn"
	"github.com/sandpit/sandpit/internal/fault"
)

const (
	// UploadScheme begins the URI of a zip that came with its deployment.
	UploadScheme = wire.UploadScheme
	// UploadFile is that zip, in the version's directory. The Builder removes it.
	UploadFile = "upload.zip"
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
type Action = wire.Action

// The actions.
const (
	ActionCreate Action = "Create"
	ActionUpdate Action = "Update"
	ActionNone   Action = "None"
)

func (c *Catalog) uploadsDir() string { return filepath.Join(filepath.Dir(c.options.Dir), "uploads") }

// NewUpload returns a file for Deploy. The caller removes it, and Open removes what a killed one left.
func (c *Catalog) NewUpload() (*os.File, error) {
	if err := os.MkdirAll(c.uploadsDir(), 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(c.uploadsDir(), "")
}

// Deployed returns the images of a service's stage, by name.
func (c *Catalog) Deployed(region, service, stage string) []Image {
	images := slices.DeleteFunc(c.Images(region), func(image Image) bool { return image.Owner.Service != service || image.Owner.Stage != stage })
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return images
}

// Plan says what Deploy would do, or why it would refuse.
func (c *Catalog) Plan(d Deployment) (Action, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	action, _, err := c.planLocked(d)
	return action, err
}

func (c *Catalog) planLocked(d Deployment) (action Action, fingerprint string, err error) {
	config := d.Config.WithDefaults(d.Region)
	if !config.CodeArtifact.IsUpload() {
		err = checkArtifact(config.CodeArtifact)
	}
	key, keyErr := c.key()
	if err := cmp.Or(err, config.checkSettings(d.Region), config.checkApp(d.Additions), checkTags(d.Tags), keyErr); err != nil {
		return "", "", err
	}
	whole, err := json.Marshal([]any{d.Owner, config, d.Tags, d.Additions})
	if err != nil {
		return "", "", err
	}
	fingerprint = key.Fingerprint(whole)

	image, exists := c.images[arn.Image(d.Region, d.Name)]
	switch live := image.Version(image.LatestActive()); {
	case !exists:
		return ActionCreate, fingerprint, nil
	case image.published:
		return "", "", errPublished(image)
	case image.busy():
		return "", "", errBusy(image)
	case d.Force:
	case image.Owner == Owner{}:
		return "", "", fault.Invalid.Errorf("The image %s was made through the API. Delete it, or take it over with --force.", image.Name)
	case image.Owner.Service != d.Owner.Service || image.Owner.Stage != d.Owner.Stage:
		return "", "", fault.Invalid.Errorf("The image %s belongs to stage %q of the service %q. Rename one of them, or take it over with --force.",
			image.Name, image.Owner.Stage, image.Owner.Service)
	case live != nil && live.Product != nil && live.Fingerprint == fingerprint:
		return ActionNone, fingerprint, nil
	}
	return ActionUpdate, fingerprint, nil
}

// Deploy starts building a version, changed or not. It takes the zip, which is from NewUpload, or empty for one in S3.
func (c *Catalog) Deploy(d Deployment, zip string) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	action, fingerprint, err := c.planLocked(d)
	if err != nil {
		return Image{}, err
	}
	image := newImage(d.Region, d.Name)
	if action != ActionCreate {
		image = c.images[image.ARN].clone()
		image.State = Updating
	}
	image.Owner, image.Tags = d.Owner, d.Tags
	sealed, err := c.seal(image, d.Additions)
	if err != nil {
		return Image{}, err
	}
	version := image.addVersion(d.Config.WithDefaults(d.Region))
	version.Sealed, version.Fingerprint = sealed, fingerprint

	dir := c.dirOf(image, version.Name)
	if err = os.MkdirAll(dir, 0o700); err == nil && zip != "" {
		err = os.Rename(zip, filepath.Join(dir, UploadFile))
	}
	if err == nil {
		err = c.startBuildLocked(image, d.Additions.Build.Secrets)
	}
	if err != nil {
		os.RemoveAll(dir)
		return Image{}, fmt.Errorf("starting the build of %s: %w", image.Name, err)
	}
	return image, nil
}
