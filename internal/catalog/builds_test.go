package catalog

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func wantConflict(t *testing.T, err error, text string) {
	t.Helper()
	if refusal, ok := errors.AsType[*fault.Error](err); !ok || refusal.Kind != fault.Conflict {
		t.Fatalf("got %v, want a conflict", err)
	}
	testkit.Contains(t, err.Error(), text)
}

func (r *rig) deploy(name string) (Image, error) {
	upload, err := r.NewUpload(r.t.Context(), 3)
	if err != nil {
		return Image{}, err
	}
	defer upload.Close()
	if _, err := upload.Write([]byte("zip")); err != nil {
		return Image{}, err
	}
	return r.Deploy(r.t.Context(), Deployment{Owner: Owner{"shop", "dev", name}, Region: region, Name: name, Config: plain}, upload)
}

func TestBuildsAreBoundedAndCanBeCancelled(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.set(func() { r.during = untilCancelled })
		var all []string
		for i := range maxRunningBuilds + maxWaitingBuilds {
			all = append(all, testkit.Must(r.deploy(fmt.Sprint("app", i)))(t).ARN)
		}
		_, err := r.Create(t.Context(), region, "excess", plain, nil)
		wantConflict(t, err, "100 builds waiting")
		time.Sleep(time.Minute)
		states := map[State][]string{}
		for _, image := range r.Images(region) {
			states[image.Versions[0].State] = append(states[image.Versions[0].State], image.ARN)
		}
		if len(states[InProgress]) != maxRunningBuilds || len(states[Pending]) != maxWaitingBuilds {
			t.Fatalf("%d run and %d wait", len(states[InProgress]), len(states[Pending]))
		}

		for _, imageARN := range append(append(states[Pending], states[InProgress]...), all[0]) {
			if version := testkit.Must(r.CancelBuild(t.Context(), imageARN, "1"))(t); version.State != Failed || version.Failure.Reason != Cancelled {
				t.Fatalf("got %+v", version)
			}
		}
		if left := r.files(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}

		r.set(func() { r.during = nil })
		testkit.Must(r.deploy("app0"))(t)
		r.await(all[0], Updated)
		_, err = r.CancelBuild(t.Context(), all[0], "2.0")
		wantConflict(t, err, "is SUCCESSFUL")
	})
}

func TestCancellingABuilderThatHangsFreesTheImage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		r.set(func() { r.during = func(context.Context) error { <-release; return nil } })
		imageARN := r.create("app")
		time.Sleep(time.Second)
		testkit.Must(r.CancelBuild(t.Context(), imageARN, "1.0"))(t)
		close(release)
		time.Sleep(time.Minute)
		if state := r.state(imageARN); state != CreateFailed || len(r.files()) > 0 {
			t.Errorf("the image is %s, with %v", state, r.files())
		}
	})
}

func TestANearlyFullDiskRefusesBuildsAndUploads(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		upload := testkit.Must(r.NewUpload(t.Context(), 0))(t)
		r.checkRoom = func(int64) error { return engine.ErrCapacity }
		_, writeErr := upload.Write([]byte("zip"))
		upload.Close()
		_, createErr := r.Create(t.Context(), region, "app", plain, nil)
		_, deployErr := r.deploy("app")
		for _, err := range []error{writeErr, createErr, deployErr} {
			if !errors.Is(err, engine.ErrCapacity) {
				t.Errorf("got %v", err)
			}
		}
		if len(r.Images(region)) > 0 || len(r.files()) > 0 || r.HasCreated("app") {
			t.Errorf("the refusals left %v and %v", r.Images(region), r.files())
		}
	})
}

func TestAWriteGivesUpOnADiskThatHangs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		upload := testkit.Must(r.NewUpload(t.Context(), 0))(t)
		thaw := make(chan struct{})
		r.checkRoom = func(int64) error { <-thaw; return nil }
		_, writeErr := upload.Write([]byte("zip"))
		upload.Close()
		_, firstErr := r.Create(t.Context(), region, "app", plain, nil)
		_, secondErr := r.deploy("app")
		for _, err := range []error{writeErr, firstErr, secondErr} {
			if !errors.Is(err, errSlowDisk) {
				t.Errorf("got %v", err)
			}
		}
		close(thaw)
		time.Sleep(time.Minute)
		r.restart()
		if state := r.state(arn.Image(region, "app")); state != "" {
			t.Errorf("the refused image is %s", state)
		}
	})
}
