package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/arn"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fault"
)

const internalFailure = "Internal service error."

// Image returns one image.
func (c *Catalog) Image(imageARN string) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.imageLocked(imageARN)
}

func (c *Catalog) imageLocked(imageARN string) (Image, error) {
	image, found := c.images[imageARN]
	if !found {
		return image, fault.NotFound.Errorf("MicroVMImage not found for MicroVMImageID: %s", imageARN)
	}
	return image.clone(), nil
}

// Images returns a region's images, and those from Publish, in no order.
func (c *Catalog) Images(region string) []Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	var images []Image
	for _, image := range c.images {
		if image.Region == region || image.published {
			images = append(images, image.clone())
		}
	}
	return images
}

// HasCreated reports whether Create or Save has made an image of that name since Open.
func (c *Catalog) HasCreated(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.created[name]
}

// Create adds an image and starts building its first version.
func (c *Catalog) Create(region, name string, config Config, tags map[string]string) (Image, error) {
	config = config.WithDefaults(region)
	if err := cmp.Or(config.check(region), checkTags(tags)); err != nil {
		return Image{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	image := newImage(region, name)
	if _, taken := c.images[image.ARN]; taken {
		return Image{}, fault.Invalid.Errorf("A MicroVM image with the name '%s' already exists in this account", name)
	}
	image.Tags, c.created[name] = tags, true
	image.addVersion(config)
	return image, c.startBuildLocked(image, nil)
}

func newImage(region, name string) Image {
	return Image{ARN: arn.Image(region, name), Name: name, Region: region, ID: uuid.NewString(), State: Creating, CreatedAt: time.Now()}
}

// Update starts building a further version.
func (c *Catalog) Update(imageARN string, config Config) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	image, err := c.imageLocked(imageARN)
	switch {
	case err != nil:
		return image, err
	case image.published:
		return image, errPublished(image)
	case image.busy():
		return image, fault.Invalid.Errorf("Cannot update MicroVM Image in its current state: %s", imageARN)
	}
	config = config.WithDefaults(image.Region)
	if err := config.check(image.Region); err != nil {
		return image, err
	}
	image.State = Updating
	// This call cannot name egress rules or the other additions, so it must not drop them.
	before := image.Version(image.LatestActive())
	if before == nil {
		before = &image.Versions[len(image.Versions)-1]
	}
	image.addVersion(config).Sealed = before.Sealed
	return image, c.startBuildLocked(image, nil)
}

func errPublished(image Image) error {
	return fault.Invalid.Errorf("The image %s comes from serverless.yml; change that file instead", image.Name)
}

func (i *Image) addVersion(config Config) *Version {
	i.VersionsMade++
	i.UpdatedAt = time.Now()
	i.Versions = append(i.Versions, newVersion(fmt.Sprintf("%d.0", i.VersionsMade), config, i.UpdatedAt))
	return &i.Versions[len(i.Versions)-1]
}

// startBuildLocked stores the image, and builds its newest version. Only that build gets the secrets.
func (c *Catalog) startBuildLocked(image Image, secrets map[string][]byte) error {
	version := image.Versions[len(image.Versions)-1]
	spec, dir := version.Config.Image(image.Region, image.Name), c.dirOf(image, version.Name)
	spec.Version = version.Name
	additions, err := c.additionsOf(image, version)
	if err != nil {
		return err
	}
	if err := version.Config.checkApp(additions); err != nil {
		return err
	}
	spec.Egress, spec.App.Setuid, additions.Build.Secrets = additions.Egress, additions.Setuid, secrets
	if err := c.saveLocked(image); err != nil {
		return err
	}
	c.backgroundLocked(func() error { return c.build(spec, version.Config, additions.Build, dir) })
	return nil
}

func (c *Catalog) build(spec engine.Image, config Config, buildSpec buildspec.Spec, dir string) error {
	settled := time.After(settleTime)
	err := errors.Join(
		c.amend(spec.ARN, func(image *Image) { image.Version(spec.Version).State = InProgress }),
		os.MkdirAll(dir, 0o700))
	var product *Product
	var sizes *Sizes
	if err == nil {
		product, sizes, err = c.options.Builder.Build(c.ctx, spec, config, buildSpec, dir)
	}
	if c.ctx.Err() != nil {
		return nil
	}
	<-settled

	failure, isTheirs := errors.AsType[*Failure](err)
	if isTheirs {
		err = nil
	} else if err != nil {
		failure, err = &Failure{Reason: internalFailure}, fmt.Errorf("building %s: %w", spec.ARN, err)
	}
	if failure != nil {
		err = errors.Join(err, c.options.Builder.Discard(dir))
	}
	return errors.Join(err, c.amend(spec.ARN, func(image *Image) {
		image.finish(image.Version(spec.Version), product, sizes, failure)
		c.balanceSparesLocked(*image)
	}))
}

// finish records the outcome of a version's build.
func (i *Image) finish(version *Version, product *Product, sizes *Sizes, failure *Failure) {
	version.Sizes, version.UpdatedAt = sizes, time.Now()
	if failure != nil {
		version.State, version.Failure = Failed, failure
		i.State = map[State]State{Creating: CreateFailed, Updating: UpdateFailed}[i.State]
		return
	}
	version.State, version.Status, version.Product = Successful, Active, product
	i.State = map[State]State{Creating: Created, Updating: Updated}[i.State]
}

// Delete starts removing an image with all its versions.
func (c *Catalog) Delete(imageARN string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	image, err := c.imageLocked(imageARN)
	switch {
	case err != nil:
		return fault.NotFound.Errorf("MicroVM image not found: %s", imageARN)
	case image.published:
		return errPublished(image)
	case image.busy():
		return fault.Invalid.Errorf("Cannot delete MicroVM image in its current state: %s", imageARN)
	case c.inUse(imageARN, ""):
		return fault.Invalid.Errorf("Cannot delete microvm image with running microvms.")
	}
	image.State, image.UpdatedAt = Deleting, time.Now()
	for i := range image.Versions {
		image.Versions[i].State = Deleting
	}
	if err := c.saveLocked(image); err != nil {
		return err
	}
	c.discardLocked(image, image.Versions, func(err error) error {
		c.mu.Lock()
		if err == nil {
			if err = c.imageTable.Delete(imageARN); err == nil {
				delete(c.images, imageARN)
			}
		}
		c.mu.Unlock()
		if err == nil {
			return nil
		}
		return errors.Join(err, c.amend(imageARN, func(image *Image) { image.State = DeleteFailed }))
	})
	return nil
}

// discardLocked frees the versions' guests and files in the background, and then calls done with the outcome.
func (c *Catalog) discardLocked(image Image, versions []Version, done func(error) error) {
	for _, version := range versions {
		c.unloadLocked(image, version.Name)
	}
	c.backgroundLocked(func() (err error) {
		time.Sleep(settleTime)
		for _, version := range versions {
			err = errors.Join(err, c.options.Builder.Discard(c.dirOf(image, version.Name)))
		}
		return done(err)
	})
}

// inUse counts suspended and terminating MicroVMs too. An empty version means any.
func (c *Catalog) inUse(imageARN, version string) bool {
	return slices.ContainsFunc(c.options.Engine.List(), func(vm *engine.MicroVM) bool {
		return vm.Version.ARN == imageARN && (version == "" || vm.Version.Version == version) && vm.Status().State != engine.Terminated
	})
}
