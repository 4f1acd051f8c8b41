package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// SavedSuffix ends the default name of a saved image.
	SavedSuffix = "-saved"
	// maxSavedVersions bounds the disk that one image's saves can take.
	maxSavedVersions = 100
)

var imageName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`) })

// origin is what a saved version takes over from that of its MicroVM.
type origin struct {
	config Config
	// runtime is empty for the present one.
	runtime string
	// imageARN is that of the image that was built from code.
	imageARN string
	microVM  string
}

// SaveName is the image that a MicroVM is saved to by default. One from a saved image goes back there.
func (c *Catalog) SaveName(vm *engine.Handle) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.images[vm.Version.ARN].takesSaves() {
		return vm.Version.Name
	}
	return vm.Version.Name + SavedSuffix
}

// SavedARN is empty if no saved image, in any region, has the name.
func (c *Catalog) SavedARN(name string) string {
	return c.findARN(func(image Image) bool { return image.Saved && image.Name == name })
}

// SavesBy returns each save that an owner has made.
func (c *Catalog) SavesBy(ownerID string) (saves []engine.Image) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, image := range c.images {
		if !image.takesSaves() || image.SavedBy.ID != ownerID {
			continue
		}
		for _, version := range image.Versions {
			if version.State != Deleting {
				saves = append(saves, cmp.Or(version.Result, &BuildResult{}).In(c.filesOf(image, version.Name)).Image)
			}
		}
	}
	return saves
}

func (i Image) takesSaves() bool { return i.Saved && i.Owner == Owner{} }

// Save makes the MicroVM's memory and disk the latest version of the named
// image, which must be new or come from Save. The version needs nothing of the MicroVM's own image.
func (c *Catalog) Save(ctx context.Context, vm *engine.Handle, name string, by engine.Owner) (Image, error) {
	c.mu.Lock()
	from := c.originLocked(vm.Version)
	c.mu.Unlock()
	from.microVM = vm.ID
	scratch, err := write(ctx, c, func(w *writer) (snapshot.Image, error) { return w.beginSave(vm.Version.Region, name, by) })
	if err != nil {
		return Image{}, err
	}
	defer bounded.WaitAtMost(cleanupTimeout, func() {
		// A writer that was given up on may still be moving the files.
		c.writing <- struct{}{}
		<-c.writing
		_ = scratch.Remove() // or the next Open does
	})
	result, err := c.options.Builder.Capture(ctx, vm, scratch)
	if err != nil {
		return Image{}, err
	}
	if from.runtime != "" {
		result.Runtime = from.runtime
	}
	return write(ctx, c, func(w *writer) (Image, error) { return w.addSaved(name, by, from, result, scratch) })
}

// beginSave returns the files to capture into.
func (w *writer) beginSave(region, name string, by engine.Owner) (snapshot.Image, error) {
	if _, err := w.c.saveTarget(region, name, by); err != nil {
		return snapshot.Image{}, err
	}
	scratch, err := w.c.options.Snapshots.NewImage()
	if err != nil {
		return scratch, err
	}
	if err := w.commitInMemory(func() {}); err != nil {
		return scratch, errors.Join(err, scratch.Remove())
	}
	return scratch, nil
}

func (c *Catalog) originLocked(loaded *engine.Image) origin {
	if config, found := c.publishedConfigs[versionKey{loaded.ARN, loaded.Version}]; found {
		return origin{config: config, imageARN: loaded.ARN}
	}
	if version := c.images[loaded.ARN].Version(loaded.Version); version != nil && version.Result != nil {
		return origin{config: version.Config, runtime: version.Result.Runtime, imageARN: cmp.Or(version.Origin, loaded.ARN)}
	}
	return origin{} // the MicroVM has ended, as its capture will find
}

// saveTarget returns a copy of the image, or a new one, in the state in which it gains a version.
func (c *Catalog) saveTarget(region, name string, by engine.Owner) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch image, exists := c.images[arn.Image(region, name)]; {
	case !imageName().MatchString(name):
		return Image{}, fault.Invalid.Errorf("%.100q cannot name an image. Give a name of 1 to 64 letters, digits, hyphens or underscores.", name)
	case !exists:
		image = newImage(region, name)
		image.Saved, image.SavedBy = true, by
		return image, nil
	case by.Confined && image.SavedBy.ID != by.ID:
		return Image{}, fault.Invalid.Errorf("The image %s is not this key's own. Save under another name.", name)
	case !image.takesSaves():
		return Image{}, fault.Invalid.Errorf("The image %s is built from code, so a save must not become its latest version. Save under another name.", name)
	case image.busy():
		return Image{}, errBusy(image)
	case len(image.Versions) >= maxSavedVersions:
		return Image{}, fault.Conflict.Errorf("The image %s has %d versions, which is the limit. Remove some with `sandpit images remove %[1]s --version N`, or save under another name.", name, maxSavedVersions)
	default:
		image = image.clone()
		image.State = Updating
		return image, nil
	}
}

// pendingSave is stored before a save's files are moved in. It is the proof that
// they may be removed, should the server die before their version is stored.
type pendingSave struct {
	ImageARN string `json:"imageArn"`
	ImageID  string `json:"imageId"`
	Version  string `json:"version"`
}

func (s pendingSave) key() string { return s.ImageID + "-" + s.Version }

// clearPendingSave removes the record of a pending save, and its files unless the version exists.
func (c *Catalog) clearPendingSave(save pendingSave) error {
	if image, _, err := c.Version(save.ImageARN, save.Version); err != nil || image.ID != save.ImageID {
		if err := c.filesOf(Image{ID: save.ImageID}, save.Version).Remove(); err != nil {
			return err
		}
	}
	return c.saveTable.Delete(save.key())
}

func (w *writer) addSaved(name string, by engine.Owner, from origin, result BuildResult, scratch snapshot.Image) (Image, error) {
	c, spec := w.c, &result.Image
	image, err := c.saveTarget(spec.Region, name, by)
	if err != nil {
		return Image{}, err
	}
	version := c.addVersion(&image, from.config)
	version.Origin, version.SavedFrom = from.imageARN, from.microVM
	if version.Sealed, err = c.seal(image, Additions{Egress: spec.Egress}); err != nil {
		return Image{}, err
	}
	spec.ARN, spec.Name, spec.Version = image.ARN, image.Name, version.Name
	if spec.LogSource != "" {
		spec.LogSource = image.ARN
	}
	if c.shared != nil {
		image.finish(version, &result, &Sizes{Code: spec.Bundle.DiskBytes, Memory: spec.Bundle.SnapshotBytes}, nil)
		return image, w.putImage(image, nil)
	}
	image.finish(version, &result, SizesOf(scratch), nil)

	save := pendingSave{image.ARN, image.ID, version.Name}
	if err := c.saveTable.Put(save.key(), save); err != nil {
		return Image{}, err
	}
	err = scratch.MoveTo(c.filesOf(image, version.Name))
	if err == nil {
		err = w.putImage(image, func() {
			c.created[name] = true
			c.backgroundLocked(func() { _ = c.saveTable.Delete(save.key()) }) // or the next Open does
		})
	}
	if err == nil {
		return image, nil
	}
	if c.ctx.Err() == nil { // otherwise the commit may not have been undone, and Open decides
		err = errors.Join(err, c.clearPendingSave(save))
	}
	return Image{}, fmt.Errorf("storing %s: %w", name, err)
}
