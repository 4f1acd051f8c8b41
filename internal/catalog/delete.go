package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// A deletion is one that is being checked and stored. Launches of what it covers wait until it is decided.
type deletion struct {
	// target has an empty version for the whole image.
	target  versionKey
	decided chan struct{}
}

func (d *deletion) covers(key versionKey) bool {
	return key.imageID == d.target.imageID && (d.target.version == "" || key.version == d.target.version)
}

// Delete starts removing an image with all its versions.
func (c *Catalog) Delete(ctx context.Context, imageARN string) error {
	return c.change(ctx, func(w *writer) error {
		image, err := c.Image(imageARN)
		switch {
		case err != nil:
			return fault.NotFound.Errorf("MicroVM image not found: %s", imageARN)
		case image.published:
			return errPublished(image)
		case image.busy():
			return fault.Invalid.Errorf("Cannot delete MicroVM image in its current state: %s", imageARN)
		}
		image.State, image.UpdatedAt = Deleting, time.Now()
		for i := range image.Versions {
			image.Versions[i].State = Deleting
		}
		return w.startDeletion(image, "", fault.Invalid.Errorf("Cannot delete microvm image with running microvms."))
	})
}

// DeleteVersion starts removing a version and its files, and returns its full name.
func (c *Catalog) DeleteVersion(ctx context.Context, imageARN, name string) (string, error) {
	return write(ctx, c, func(w *writer) (string, error) {
		image, version, err := c.Version(imageARN, name)
		switch {
		case image.ARN == "":
			return "", fault.Invalid.Errorf("MicroVM Image not found: UpdateRuntimeStateRequest(newState=UPDATING, failureReason=null)")
		case err != nil:
			return "", err
		case image.busy():
			return "", errBusy(image)
		case len(image.Versions) == 1:
			return "", fault.Invalid.Errorf("This is the last version. Please delete the entire image")
		}
		image.State, image.UpdatedAt = Updating, time.Now()
		version.State, version.UpdatedAt = Deleting, image.UpdatedAt
		return version.Name, w.startDeletion(image, version.Name, fault.Invalid.Errorf("Cannot delete microvm image version with running microvms."))
	})
}

// startDeletion commits an image in which the named version is Deleting, or all of them if the name is empty.
func (w *writer) startDeletion(image Image, version string, errInUse error) error {
	c, d := w.c, &deletion{versionKey{image.ID, version}, make(chan struct{})}
	launching := false
	c.mu.Lock()
	c.deletion = d
	for key, s := range c.slots {
		launching = launching || d.covers(key) && s.launches > 0
	}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.deletion = nil
		close(d.decided)
	}()
	if launching || c.shared == nil && c.inUse(image.ARN, version) {
		return errInUse
	}
	err := w.putImage(image, func() { c.backgroundLocked(func() { c.finishDeletion(image) }) })
	if errors.Is(err, ErrInUse) {
		return errInUse
	}
	return err
}

// inUse counts suspended and terminating MicroVMs too. An empty version means any.
func (c *Catalog) inUse(imageARN, version string) bool {
	return slices.ContainsFunc(c.options.Engine.List(), func(vm *engine.MicroVM) bool {
		return vm.Version.ARN == imageARN && (version == "" || vm.Version.Version == version) && vm.Status().State != engine.Terminated
	})
}

// finishDeletion frees the guests and files of the versions that are Deleting, and then removes their records.
func (c *Catalog) finishDeletion(image Image) {
	deleting := slices.DeleteFunc(slices.Clone(image.Versions), func(v Version) bool { return v.State != Deleting })
	for _, version := range deleting {
		c.mu.Lock()
		retire := c.dropLocked(image, version.Name)
		c.mu.Unlock()
		retire()
	}
	if !bounded.Sleep(c.ctx, minPassingTime) {
		return
	}
	if c.shared != nil { // the bucket's sweep frees the files
		c.retry(c.ctx, func() error { return c.change(c.ctx, func(w *writer) error { return w.removeDeleted(image.ARN) }) })
		return
	}
	var err error
	for _, version := range deleting {
		err = errors.Join(err, c.filesOf(image, version.Name).Remove())
	}
	c.warn("removing the files of "+image.Name, err)

	if err == nil && image.State == Deleting {
		c.retry(c.ctx, func() error {
			return c.change(c.ctx, func(w *writer) error { return w.removeImage(image.ARN) })
		})
		return
	}
	c.updateInBackground(c.ctx, image.ARN, func(image *Image) bool {
		image.State = map[State]State{Deleting: DeleteFailed, Updating: Updated}[image.State]
		if err == nil {
			image.Versions = slices.DeleteFunc(image.Versions, isDeleting)
			return true
		}
		for _, version := range deleting {
			image.Version(version.Name).State, image.Version(version.Name).Status = DeleteFailed, Inactive
		}
		return true
	})
}

func isDeleting(v Version) bool { return v.State == Deleting }
