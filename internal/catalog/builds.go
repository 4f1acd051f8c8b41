package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxRunningBuilds run side by side, and maxWaitingBuilds more stay PENDING.
	maxRunningBuilds, maxWaitingBuilds = 8, 100
	// cancelTimeout is how long a cancelled build may take to stop before it is recorded as failed anyway.
	cancelTimeout = 10 * time.Second
	// minBuildBytes is the room on disk without which no build is started.
	minBuildBytes = 16 << 20
)

// Cancelled is the reason of a build that [Catalog.CancelBuild] ended.
const Cancelled = "The build was cancelled."

var (
	errCancelled   = &Failure{Reason: Cancelled}
	errInterrupted = &Failure{Reason: "The build was interrupted when the server stopped."}
	errFilesGone   = &Failure{Reason: "The build's files were removed from the bucket before it could be stored. Build it again."}
)

// A build is one that is waiting or running. An image has at most one.
type build struct {
	BuildRequest
	imageID string
	cancel  context.CancelCauseFunc
	// done is closed once the outcome is stored, or the catalog is closed.
	done chan struct{}
}

// admitBuild refuses a build for which there is no room, in the queue or on the disk.
func (c *Catalog) admitBuild() error {
	c.mu.Lock()
	builds := len(c.builds)
	c.mu.Unlock()
	if builds >= maxRunningBuilds+maxWaitingBuilds {
		return fault.Conflict.Errorf("The server already has %d builds waiting, which is the limit. Try again later, or end some with `sandpit cancel`.", maxWaitingBuilds)
	}
	return c.checkRoom(minBuildBytes)
}

// startBuild commits the image, and builds its newest version. Only that build gets the secrets and the zip.
func (w *writer) startBuild(image Image, secrets map[string][]byte, zip string, alsoLocked func()) error {
	b, err := w.c.newBuild(image, secrets, zip)
	if err != nil {
		return err
	}
	return w.commitBuild(image, b, alsoLocked)
}

func (c *Catalog) newBuild(image Image, secrets map[string][]byte, zip string) (*build, error) {
	version := image.Versions[len(image.Versions)-1]
	additions, err := c.additionsOf(image, version)
	if err != nil {
		return nil, err
	}
	if err := version.Config.checkApp(additions); err != nil {
		return nil, err
	}
	if err := c.admitBuild(); err != nil {
		return nil, err
	}
	b := &build{imageID: image.ID, done: make(chan struct{})}
	b.Config, b.Spec, b.Zip = version.Config, additions.Build, zip
	b.Spec.Secrets = secrets
	b.Image = version.Config.Image(image.Region, image.Name)
	b.Image.Version, b.Image.Files = version.Name, c.filesOf(image, version.Name)
	b.Image.Egress, b.Image.App.Setuid = additions.Egress, additions.Setuid
	return b, nil
}

func (w *writer) commitBuild(image Image, b *build, alsoLocked func()) error {
	c := w.c
	image.Keeper = c.keeper
	return w.putImage(image, func() {
		ctx, cancel := context.WithCancelCause(c.ctx)
		b.cancel = cancel
		if c.backgroundLocked(func() { c.build(ctx, b) }) {
			c.builds[image.ARN] = b
		}
		if alsoLocked != nil {
			alsoLocked()
		}
	})
}

// outcome is what [Builder.BuildZip] returns.
type outcome struct {
	result *BuildResult
	sizes  *Sizes
	err    error
}

func (c *Catalog) build(ctx context.Context, b *build) {
	if b.Ended != nil {
		defer func() {
			_, version, _ := c.Version(b.Image.ARN, b.Image.Version)
			b.Ended(version)
		}()
	}
	defer c.forgetBuild(b)
	if err := c.runningBuilds.Acquire(ctx, 1); err == nil { // otherwise ctx has ended, and there is only the zip to remove
		defer c.runningBuilds.Release(1)
	}
	// Apart from this goroutine, so that a builder that hangs cannot keep the image locked or others waiting.
	var made outcome
	stopped := make(chan struct{})
	c.work.Go(func() {
		defer close(stopped)
		made = c.makeFiles(ctx, b)
	})
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	final := outcome{err: errCancelled}
	if c.ctx.Err() == nil && bounded.ClosedWithin(stopped, cancelTimeout) {
		final = made
	}
	if c.ctx.Err() != nil {
		return // the next Open finds it interrupted
	}

	failure, isTheirs := errors.AsType[*Failure](final.err)
	if final.err != nil && !isTheirs {
		failure = &Failure{Reason: internalFailure}
		c.warn("building "+b.Image.ARN, final.err)
	}
	if c.storeOutcome(b, final, failure) {
		c.balanceSpares(b.Image.ARN)
	} else if c.shared != nil { // unless another process has ended the build, its result was refused
		c.storeOutcome(b, outcome{}, errFilesGone)
	}
}

func (c *Catalog) storeOutcome(b *build, final outcome, failure *Failure) (stored bool) {
	return c.updateInBackground(c.ctx, b.Image.ARN, func(image *Image) bool {
		if !image.isBuilding(b) {
			return false
		}
		image.finish(image.Version(b.Image.Version), final.result, final.sizes, failure)
		return true
	})
}

func (c *Catalog) forgetBuild(b *build) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.builds[b.Image.ARN] == b { // the image's next build may have begun
		delete(c.builds, b.Image.ARN)
	}
	b.cancel(nil)
	close(b.done)
}

// makeFiles leaves no file unless it succeeds.
func (c *Catalog) makeFiles(ctx context.Context, b *build) outcome {
	earliest := time.Now().Add(minPassingTime)
	made := c.runBuilder(ctx, b)
	if !bounded.Sleep(ctx, time.Until(earliest)) || ctx.Err() != nil {
		made = outcome{err: context.Cause(ctx)}
	}
	if b.Zip != "" {
		os.Remove(b.Zip) // if the build never began; the next Open tries again
	}
	if made.err != nil {
		c.warn("removing the files of a failed build", b.Image.Files.Remove())
	}
	return made
}

func (c *Catalog) runBuilder(ctx context.Context, b *build) (made outcome) {
	markInProgress := func(image *Image) bool {
		if !image.isBuilding(b) {
			return false
		}
		image.Version(b.Image.Version).State = InProgress
		return true
	}
	if ctx.Err() != nil || !c.updateInBackground(ctx, b.Image.ARN, markInProgress) {
		return outcome{err: cmp.Or[error](context.Cause(ctx), errCancelled)}
	}
	if c.shared == nil {
		if err := b.Image.Files.Create(); err != nil {
			return outcome{err: err}
		}
	}
	made.result, made.sizes, made.err = c.options.Builder.BuildZip(ctx, b.BuildRequest)
	return made
}

// finish records the outcome of a version's build.
func (i *Image) finish(version *Version, result *BuildResult, sizes *Sizes, failure *Failure) {
	now := time.Now()
	version.Sizes, version.UpdatedAt, version.BuiltAt = sizes, now, now
	if failure != nil {
		version.State, version.Failure = Failed, new(*failure)
		firstLine, _, _ := strings.Cut(failure.Detail, "\n")
		version.Failure.Summary = fmt.Sprintf("%.300s", firstLine)
		i.State = map[State]State{Creating: CreateFailed, Updating: UpdateFailed}[i.State]
		return
	}
	version.State, version.Status, version.Result = Successful, Active, result
	i.State = map[State]State{Creating: Created, Updating: Updated}[i.State]
}

// CancelBuild ends the build of a version, waiting or running, and returns the
// version once it is stored as failed. A repeat is safe. If ctx ends first, the build still ends.
func (c *Catalog) CancelBuild(ctx context.Context, imageARN, name string) (*Version, error) {
	c.mu.Lock()
	b := c.builds[imageARN]
	c.mu.Unlock()
	if b != nil && SameVersion(name, b.Image.Version) {
		b.cancel(errCancelled)
		select {
		case <-b.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(writeTimeout):
			return nil, fault.Unavailable.Errorf("The build has been told to stop, but the server's disk has not taken its outcome. It will be shown once the disk works.")
		}
	} else if c.shared != nil {
		if err := c.cancelElsewhere(ctx, imageARN, name); err != nil {
			return nil, err
		}
	}
	image, version, err := c.Version(imageARN, name)
	switch {
	case err != nil:
		return nil, err
	case version.Failure != nil && version.Failure.Reason == Cancelled:
		return version, nil
	case c.ctx.Err() != nil:
		return nil, errClosed
	}
	return nil, fault.Conflict.Errorf("Version %s of %s is %s, so it has no build to cancel.", version.Name, image.Name, version.State)
}

// addVersion passes over a number whose directory exists, as after the records were put back from a backup.
func (c *Catalog) addVersion(image *Image, config Config) *Version {
	for {
		image.VersionsMade++
		name := fmt.Sprintf("%d.0", image.VersionsMade)
		if c.filesOf(*image, name).Exists() {
			continue
		}
		image.UpdatedAt = time.Now()
		image.Versions = append(image.Versions, newVersion(name, config, image.UpdatedAt))
		return &image.Versions[len(image.Versions)-1]
	}
}
