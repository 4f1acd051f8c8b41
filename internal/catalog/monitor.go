package catalog

import (
	"cmp"

	"github.com/sandpit/sandpit/internal/monitor/observability"
)

// Monitor is told of each stored image's observability settings before anything can be launched under them.
// `dev` gives it those of its own sandboxes, which change without a build.
type Monitor interface {
	Watch(imageARN, logSource string, settings observability.Settings) (changed bool, err error)
	Forget(imageARN string)
}

// tellMonitor gives the settings of the version that a launch gets by default or, while there is none,
// of the newest. An image with no versions is gone. Only the writer calls it, and Open.
func (c *Catalog) tellMonitor(imageARN string, image Image) {
	if c.options.Monitor == nil {
		return
	}
	if len(image.Versions) == 0 {
		delete(c.watched, imageARN)
		c.options.Monitor.Forget(imageARN)
		return
	}
	version := cmp.Or(image.Version(image.LatestActive()), &image.Versions[len(image.Versions)-1])
	key := versionKey{image.ID, version.Name}
	if c.watched[imageARN] == key {
		return
	}
	c.watched[imageARN] = key
	additions, err := c.additionsOf(image, *version)
	if err == nil {
		_, err = c.options.Monitor.Watch(imageARN, imageARN, additions.Observability)
	}
	c.warn("the filters and alarms of "+imageARN+" are not in effect", err)
}
