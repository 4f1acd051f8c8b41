package catalog

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Publish makes the result of a build by `dev` the only version of its image, and retires the one before.
// Such an image is not stored, and the API cannot update or delete it. Publish restores a first spare, and so
// fails for a damaged snapshot. Unused is called once nothing needs the files, also if it fails.
func (c *Catalog) Publish(ctx context.Context, result BuildResult, config Config, unused func()) error {
	prepared, err := c.options.Builder.Prepare(result)
	var loaded *engine.Version
	var offered atomic.Pointer[engine.Version]
	if err == nil {
		loaded, err = c.options.Engine.LoadWarm(ctx, prepared, func() {
			c.kept.withdraw(offered.Load())
			unused()
		})
	}
	if err != nil {
		unused()
		return err
	}
	offered.Store(loaded)
	c.kept.offer(loaded, result, config)
	if err := c.addPublished(loaded, config); err != nil {
		loaded.Retire()
		return err
	}
	return nil
}

func (c *Catalog) addPublished(loaded *engine.Version, config Config) error {
	return c.change(c.ctx, func(w *writer) error {
		image, err := c.Image(loaded.ARN)
		before := image.Versions
		switch {
		case err != nil:
			image = newImage(loaded.Region, loaded.Name)
		case !image.published:
			return fault.Conflict.Errorf("an image named %s has been saved, or created through the API\n"+
				"Rename the sandbox. To keep its name, start dev without it for a moment, and run `sandpit images remove %[1]s`", image.Name)
		default:
			image.State = Updating
		}
		image.published, image.UpdatedAt = true, time.Now()
		image.Versions = []Version{newVersion(loaded.Version, config, image.UpdatedAt)}
		image.finish(&image.Versions[0], &BuildResult{Image: loaded.Image}, SizesOf(loaded.Files), nil)
		retire := func() {}
		err = w.commitInMemory(func() {
			if len(before) > 0 {
				retire = c.dropLocked(image, before[0].Name)
			}
			c.images[image.ARN] = image
			c.slotLocked(image, loaded.Version).version = loaded
			c.publishedConfigs[versionKey{loaded.ARN, loaded.Version}] = config
		})
		retire()
		return err
	})
}

// Withdraw removes an image that came from Publish. Its MicroVMs keep running.
func (c *Catalog) Withdraw(imageARN string) {
	c.warn("withdrawing "+imageARN, c.change(c.ctx, func(w *writer) error {
		retire := func() {}
		err := w.commitInMemory(func() {
			if image := c.images[imageARN]; image.published {
				retire = c.dropLocked(image, image.Versions[0].Name)
				delete(c.images, imageARN)
			}
		})
		retire()
		return err
	}))
}
