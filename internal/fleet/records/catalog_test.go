package records

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const region = "us-east-1"

var plain = catalog.Config{BaseImageARN: arn.BaseImage(region), CodeArtifact: catalog.CodeArtifact{URI: "s3://bucket/app.zip"}}

// A gateway is a real catalog over a mirror. It is also the catalog's builder, which makes only a bundle's row.
type gateway struct {
	*catalog.Catalog
	*Mirror
	t *testing.T
	// hangs makes builds last until they are stopped, and hanging counts those. losesBundles leaves out the row.
	hangs, losesBundles atomic.Bool
	hanging             atomic.Int32
}

func twoGateways(t *testing.T) (a, b *gateway) {
	t.Parallel()
	url := postgres.Database(t)
	return openGateway(t, url, "a"), openGateway(t, url, "b")
}

func openGateway(t *testing.T, url, name string) *gateway {
	g := &gateway{Mirror: NewMirror(connect(t, url)), t: t}
	g.Catalog = catalog.OpenShared(catalog.SharedOptions{
		Shared: g.Mirror, Keeper: name, Key: testkit.Must(LoadSecrets(t.Context(), g.db))(t).Seal,
		Scratch: &snapshot.Store{Dir: t.TempDir()}, Builder: g, Warn: func(err error) { t.Log(err) },
	})
	g.Follow(g.Apply)
	t.Cleanup(g.Close)
	return g
}

func (g *gateway) BuildZip(ctx context.Context, request catalog.BuildRequest) (*catalog.BuildResult, *catalog.Sizes, error) {
	if g.hangs.Load() {
		g.hanging.Add(1)
		defer g.hanging.Add(-1)
		<-ctx.Done()
		return nil, nil, ctx.Err()
	}
	result, err := g.bundle(ctx, request.Image)
	return &result, &catalog.Sizes{}, err
}

func (g *gateway) Capture(ctx context.Context, vm *engine.Handle, _ snapshot.Image) (catalog.BuildResult, error) {
	return g.bundle(ctx, *vm.Version)
}

func (g *gateway) Prepare(result catalog.BuildResult) (engine.Image, error) { return result.Image, nil }

func (g *gateway) bundle(ctx context.Context, image engine.Image) (_ catalog.BuildResult, err error) {
	image.Bundle.ID = rand.Text()
	if !g.losesBundles.Load() {
		err = exec(ctx, g.db, `INSERT INTO bundles (id) VALUES ($1)`, image.Bundle.ID)
	}
	return catalog.BuildResult{Image: image}, err
}

// image refreshes first, as a request does. An image that is gone is zero.
func (g *gateway) image(imageARN string) catalog.Image {
	g.t.Helper()
	testkit.Must(g.Refresh(g.t.Context()))(g.t)
	image, _ := g.Image(imageARN)
	return image
}

func (g *gateway) await(imageARN string, want catalog.State) catalog.Image {
	g.t.Helper()
	testkit.Eventually(g.t, fmt.Sprintf("%s is %q", imageARN, want), func() bool { return g.image(imageARN).State == want })
	return g.image(imageARN)
}

func (g *gateway) create(name string) (imageARN string) {
	g.t.Helper()
	return testkit.Must(g.Create(g.t.Context(), region, name, plain, nil))(g.t).ARN
}

func (g *gateway) launch(imageARN, name string) engine.Image {
	g.t.Helper()
	g.image(imageARN)
	version, release, err := g.Acquire(imageARN, name)
	testkit.Check(g.t, err)
	release()
	return version.Image
}

func (g *gateway) wantVersions(want int) {
	g.t.Helper()
	if got := count(g.t, g.db, `versions`); got != want {
		g.t.Errorf("%d rows of versions, want %d", got, want)
	}
}

func TestDeployOnOneGatewayAndLaunchOnAnother(t *testing.T) {
	a, b := twoGateways(t)
	d := catalog.Deployment{
		Owner: catalog.Owner{Service: "shop"}, Region: region, Name: "shop", Config: plain,
		Tags: map[string]string{"odd": "\x00"}, Additions: catalog.Additions{Egress: rules.Rules{Restricted: true}},
	}
	imageARN := testkit.Must(a.Deploy(t.Context(), d, nil))(t).ARN
	if image := b.await(imageARN, catalog.Created); image.Tags["odd"] != "\x00" {
		t.Errorf("tags: %q", image.Tags)
	}
	if launched := b.launch(imageARN, ""); !launched.Egress.Restricted || launched.Bundle.ID != a.launch(imageARN, "").Bundle.ID {
		t.Errorf("launched %+v", launched)
	}
	if action := testkit.Must(b.Plan(d))(t); action != catalog.ActionNone {
		t.Errorf("the same deployment would %s", action)
	}
	a.wantVersions(1)

	testkit.Check(t, b.Delete(t.Context(), imageARN))
	a.wantVersions(0)
	b.await(imageARN, "")
	b.await(b.create("shop"), catalog.Created)
	if a.launch(imageARN, "1.0").Bundle.ID != b.launch(imageARN, "1.0").Bundle.ID {
		t.Error("a gateway launches the deleted image of the same name")
	}
}

func TestRacesBetweenGateways(t *testing.T) {
	a, b := twoGateways(t)
	imageARN := arn.Image(region, "shop")
	resource := arn.ARN{Region: region, Account: arn.LocalAccount, Kind: arn.KindImage, Name: "shop"}
	var callers errgroup.Group
	var created atomic.Int32
	for i := range 40 {
		g := []*gateway{a, b}[i%2]
		callers.Go(func() error {
			if _, err := g.Create(t.Context(), region, "shop", plain, nil); err == nil {
				created.Add(1)
			} else if !fault.Invalid.Has(err) {
				return err
			}
			_, err := g.Tag(t.Context(), resource, map[string]string{fmt.Sprint(i): "set"}, nil)
			return err
		})
	}
	testkit.Check(t, callers.Wait())
	for _, g := range []*gateway{a, b} {
		if image := g.await(imageARN, catalog.Created); created.Load() != 1 || len(image.Tags) != 40 || len(image.Versions) != 1 {
			t.Errorf("created %d times, with %d tags and %d versions", created.Load(), len(image.Tags), len(image.Versions))
		}
	}
}

func TestCancelFromAnotherGateway(t *testing.T) {
	a, b := twoGateways(t)
	a.hangs.Store(true)
	imageARN := a.create("shop")
	testkit.Eventually(t, "the build runs", func() bool { return a.hanging.Load() == 1 })
	if version := testkit.Must(b.CancelBuild(t.Context(), imageARN, "1"))(t); version.Failure.Reason != catalog.Cancelled {
		t.Errorf("cancelled with %v", version.Failure)
	}
	// The next build begins before the first gateway has heard.
	testkit.Must(b.Update(t.Context(), imageARN, plain))(t)
	image := a.await(imageARN, catalog.Updated)
	testkit.Eventually(t, "the build stops", func() bool { return a.hanging.Load() == 0 })
	if image.LatestFailed() != "1.0" || image.LatestActive() != "2.0" {
		t.Errorf("versions: %+v", image.Versions)
	}
}

func TestVersionInUseIsNotDeleted(t *testing.T) {
	a, b := twoGateways(t)
	imageARN := a.create("shop")
	b.await(imageARN, catalog.Created)
	testkit.Must(b.Update(t.Context(), imageARN, plain))(t)
	a.await(imageARN, catalog.Updated)
	run(t, a.db, `CREATE TABLE users (version text REFERENCES versions)`)
	run(t, a.db, `INSERT INTO users VALUES ($1)`, a.launch(imageARN, "1.0").Bundle.ID)

	_, err := b.DeleteVersion(t.Context(), imageARN, "1.0")
	testkit.Contains(t, fmt.Sprint(err), "version with running microvms")
	testkit.Contains(t, fmt.Sprint(b.Delete(t.Context(), imageARN)), "image with running microvms")
	b.launch(imageARN, "1.0")
	b.wantVersions(2)

	testkit.Must(b.DeleteVersion(t.Context(), imageARN, "2.0"))(t)
	if image := a.await(imageARN, catalog.Updated); len(image.Versions) != 1 {
		t.Errorf("versions: %+v", image.Versions)
	}
	a.wantVersions(1)
	run(t, a.db, `DELETE FROM users`)
	testkit.Check(t, a.Delete(t.Context(), imageARN))
	b.await(imageARN, "")
}

func TestRacingSavesEachGetAVersion(t *testing.T) {
	a, b := twoGateways(t)
	imageARN := a.await(a.create("shop"), catalog.Created).ARN
	var savers errgroup.Group
	for _, g := range []*gateway{a, b, a, b} {
		vm := &engine.Handle{Version: new(g.launch(imageARN, ""))}
		savers.Go(func() error {
			_, err := g.Save(t.Context(), vm, "saved", engine.Owner{})
			return err
		})
	}
	testkit.Check(t, savers.Wait())
	if launched := b.launch(arn.Image(region, "saved"), ""); launched.Version != "4.0" || launched.Name != "saved" {
		t.Errorf("launched %s %s", launched.Name, launched.Version)
	}
	a.wantVersions(5)
}

func TestBuildWhoseBundleIsGoneFails(t *testing.T) {
	a, b := twoGateways(t)
	a.losesBundles.Store(true)
	testkit.Contains(t, b.await(a.create("shop"), catalog.CreateFailed).Versions[0].Failure.Reason, "removed from the bucket")
}

func TestTakeOverABuild(t *testing.T) {
	a, b := twoGateways(t)
	a.hangs.Store(true)
	imageARN := a.create("shop")
	testkit.Eventually(t, "the build runs", func() bool { return a.hanging.Load() == 1 })
	for _, g := range []*gateway{a, b} {
		g.image(imageARN)
		testkit.Check(t, g.TakeOver(t.Context(), func(string) bool { return true }))
		if state := g.image(imageARN).State; state != catalog.Creating {
			t.Fatalf("a live gateway's build left the image %s", state)
		}
	}
	a.Close()
	testkit.Check(t, b.TakeOver(t.Context(), func(keeper string) bool { return keeper != "a" }))
	testkit.Contains(t, b.await(imageARN, catalog.CreateFailed).Versions[0].Failure.Reason, "interrupted")
	testkit.Must(b.Update(t.Context(), imageARN, plain))(t)
	b.await(imageARN, catalog.Updated)
}

func TestTakeOverDeletions(t *testing.T) {
	a, b := twoGateways(t)
	// These are as a gateway that died left them.
	long := time.Now().Add(-time.Minute)
	deleting, kept := catalog.Version{Name: "1.0", State: catalog.Deleting}, catalog.Version{Name: "2.0", State: catalog.Failed}
	for _, image := range []catalog.Image{
		{ARN: "whole", State: catalog.Deleting, UpdatedAt: long, Versions: []catalog.Version{deleting}},
		{ARN: "part", State: catalog.Updating, UpdatedAt: long, Versions: []catalog.Version{deleting, kept}},
	} {
		testkit.Check(t, a.Write(testkit.Must(a.Refresh(t.Context()))(t), catalog.ImageKind, image.ARN, image, func() {}))
	}
	b.image("whole")
	testkit.Check(t, b.TakeOver(t.Context(), func(string) bool { return false }))
	if whole, part := a.image("whole"), a.image("part"); whole.ARN != "" || part.State != catalog.Updated || len(part.Versions) != 1 {
		t.Errorf("left %+v and %+v", whole, part)
	}
}

func TestConnectorsAreShared(t *testing.T) {
	a, b := twoGateways(t)
	var settings catalog.ConnectorSettings
	testkit.Check(t, json.Unmarshal([]byte(`{"OperatorRole": "role", "Configuration": {"VpcEgressConfiguration":
		{"SubnetIds": ["subnet"], "NetworkProtocol": "IPv4", "AssociatedComputeResourceTypes": ["MicroVm"]}}}`), &settings))
	connector := testkit.Must(a.CreateConnector(t.Context(), region, "vpc", settings, nil))(t)
	if _, err := b.CreateConnector(t.Context(), region, "vpc", settings, nil); !fault.Conflict.Has(err) {
		t.Errorf("a second of the name: %v", err)
	}
	testkit.Eventually(t, "it is active", func() bool { return connector.State() == catalog.Active })
	testkit.Must(b.DeleteConnector(t.Context(), region, "vpc"))(t)
	testkit.Eventually(t, "its record is gone", func() bool {
		testkit.Must(a.Refresh(t.Context()))(t)
		_, connectors := a.Export()
		return len(connectors) == 0
	})
}
