package catalog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
)

// SQLite waits for its lock on the real clock.
func TestOnlyWritesWaitForTheDisk(t *testing.T) {
	r := newRig(t)
	kept := r.built("kept")
	resource, _ := arn.Parse(kept)
	vm := r.microVM(kept)

	r.exec("BEGIN IMMEDIATE")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	refusals := make(chan error, 2)
	go func() { refusals <- r.Delete(ctx, kept) }()
	time.Sleep(200 * time.Millisecond) // so that the deletion is the one in the store
	go func() {
		_, err := r.Create(ctx, region, "late", plain, nil)
		refusals <- err
	}()

	testkit.Check(t, returns(func() error {
		r.Images(region)
		r.Connectors(region)
		r.HasCreated("late")
		r.SavedARN("late")
		r.SaveName(vm.Handle())
		_, _, versionErr := r.Version(kept, "1.0")
		_, tagsErr := r.Tag(t.Context(), resource, nil, nil)
		_, planErr := r.Plan(Deployment{Region: region, Name: "new", Config: plain})
		return errors.Join(versionErr, tagsErr, planErr)
	}))
	cancel()
	for range 2 {
		if err := returns(func() error { return <-refusals }); !errors.Is(err, context.Canceled) {
			t.Fatalf("a write whose request ended gave %v", err)
		}
	}

	r.exec("ROLLBACK")
	testkit.Check(t, r.launch(kept))
	r.restart()
	if images := r.Images(region); len(images) != 1 || images[0].State != Created || len(r.files()) != 1 {
		t.Errorf("the refused writes left %+v and %v", images, r.files())
	}
}

func TestALaunchHoldsUpOnlyTheDeletionOfItsVersion(t *testing.T) {
	r := newRig(t)
	imageARN := r.built("app")
	_, release, err := r.Acquire(imageARN, "")
	testkit.Check(t, err)
	testkit.Check(t, returns(func() error {
		if r.Delete(t.Context(), imageARN) == nil {
			return errors.New("the image was deleted during its launch")
		}
		_, err := r.Create(t.Context(), region, "other", plain, nil)
		return errors.Join(err, r.launch(imageARN))
	}))
	release()
	testkit.Check(t, r.Delete(t.Context(), imageARN))
}

func TestAnOutcomeIsShownOnlyOnceStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		freeDisk := r.refuse("NEW.record LIKE '%SUCCESSFUL%'")
		imageARN := r.create("app")
		time.Sleep(time.Minute)
		if state := r.state(imageARN); state != Creating {
			t.Errorf("the image is %s, which is not stored", state)
		}
		freeDisk()
		r.await(imageARN, Created)
		r.restart()
		if state := r.state(imageARN); state != Created || len(r.files()) != 1 {
			t.Errorf("after a restart the image is %s, with %v", state, r.files())
		}
	})
}

func TestADeletionEndsOnceItCanBeStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		imageARN := r.built("app")
		testkit.Check(t, r.Delete(t.Context(), imageARN))
		freeDisk := r.refuse("true")
		time.Sleep(time.Minute)
		freeDisk()
		r.await(imageARN, "")
	})
}

func TestAStartNeedsNoWrite(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		kept, deleted := r.built("kept"), r.built("deleted")
		r.set(func() { r.during = untilCancelled })
		interrupted := r.create("interrupted")
		testkit.Check(t, r.Delete(t.Context(), deleted))
		r.Close()
		r.refuse("true")
		r.set(func() { r.discardErr = errors.New("read-only file system") })
		r.open()
		if r.state(kept) != Created || r.state(interrupted) != CreateFailed || r.state(deleted) != DeleteFailed {
			t.Errorf("got %+v", r.Images(region))
		}

		r.set(func() { r.discardErr = nil })
		r.restart()
		if r.state(deleted) != "" || len(r.files()) != 1 {
			t.Errorf("got %+v and %v", r.Images(region), r.files())
		}
	})
}

func TestAVersionWithoutItsFilesIsKeptAndRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		imageARN := r.built("app")
		versions, away := filepath.Join(r.dir, "versions"), filepath.Join(r.dir, "away")
		testkit.Check(t, os.Rename(versions, away))
		r.restart()
		testkit.Must(r.Loaded(imageARN, "1.0"))(t)
		launch := func() error { return r.launch(imageARN) }
		err := launch()
		if err == nil {
			t.Fatal("it was launched")
		}
		testkit.Contains(t, err.Error(), "the server's versions/", "-1.0/disk is missing", "Restore it")
		testkit.Check(t, os.Rename(away, versions))
		testkit.Check(t, launch())
	})
}

func TestFilesThatNoRecordNamesAreLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		imageARN := r.built("app")
		unknown := r.filesOf(testkit.Must(r.Image(imageARN))(t), "2.0").Dir // as if the records were older than the files
		testkit.WriteTree(t, unknown, map[string]string{"disk": "precious"})
		r.restart()
		r.set(func() { r.during = func(context.Context) error { return &Failure{Reason: "No."} } })
		testkit.Must(r.Update(t.Context(), imageARN, plain))(t)
		r.await(imageARN, UpdateFailed)
		testkit.Contains(t, string(testkit.Must(os.ReadFile(filepath.Join(unknown, "disk")))(t)), "precious")
	})
}

func TestASaveMakesAllOrNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		vm := r.microVM(r.built("app"))
		// With the clearing up failing too, this leaves what a kill before the last write would.
		freeDisk := r.refuse("NEW.record LIKE '%SUCCESSFUL%'")
		r.set(func() { r.discardErr = errors.New("killed") })
		if _, err := r.Save(t.Context(), vm.Handle(), "copy", engine.Owner{}); err == nil {
			t.Fatal("the save was not stored, but succeeded")
		}
		freeDisk()
		r.set(func() { r.discardErr = nil })
		r.restart()
		if images := r.Images(region); len(images) != 1 || len(r.files()) != 1 {
			t.Errorf("the failed save left %d images and %v", len(images), r.files())
		}

		// And this, what a kill straight after the last write would.
		freeDisk = r.refuse("false")
		saved := testkit.Must(r.Save(t.Context(), vm.Handle(), "copy", engine.Owner{}))(t)
		r.Close()
		freeDisk()
		r.open()
		testkit.Check(t, r.launch(saved.ARN))
	})
}

func TestCloseDoesNotWaitForABuilderThatHangs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		defer close(release)
		r.set(func() { r.during = func(context.Context) error { <-release; return nil } })
		r.create("app")
		time.Sleep(time.Second)
		testkit.Check(t, returns(func() error { r.Close(); return nil }))
	})
}
