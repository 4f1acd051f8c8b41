// Package catalogtest gives tests a real catalog and engine, with fake guests.
package catalogtest

import (
	"context"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

// Open returns a catalog with version 1.0 of each named image, and its engine. Both close with the test.
func Open(t *testing.T, region string, names ...string) (*catalog.Catalog, *engine.Engine) {
	return OpenOn(t, &fake.Runtime{}, region, names...)
}

// OpenOn is Open with a runtime that the test can give faults.
func OpenOn(t *testing.T, guests *fake.Runtime, region string, names ...string) (*catalog.Catalog, *engine.Engine) {
	snapshots := &snapshot.Store{Dir: t.TempDir()}
	records := testkit.Must(store.Open(t.Context(), filepath.Join(snapshots.Dir, "records.db")))(t)
	e := engine.New(engine.Options{
		Runtime: guests, Snapshots: snapshots,
		OpenEndpoint: func(*engine.MicroVM) (string, error) { return "endpoint", nil },
		Observe:      func(*engine.MicroVM, engine.Event) {},
		Print:        func(*engine.MicroVM, runtime.Line) {},
		Metadata:     func(*engine.MicroVM) http.Handler { return nil },
		Egress:       func(engine.Image, *engine.MicroVM) rules.Grant { return rules.Grant{Authority: &rules.Authority{}} },
	})
	images := testkit.Must(catalog.Open(t.Context(), catalog.Options{Store: records, Snapshots: snapshots, Engine: e, Builder: prebuilt{}}))(t)
	t.Cleanup(func() {
		images.Close()
		e.Close(context.Background())
		records.Close()
	})
	for _, name := range names {
		image := engine.Image{ARN: arn.Image(region, name), Name: name, Region: region, Version: "1.0", MemoryMiB: 512, Files: snapshots.Version(name)}
		testkit.WriteTree(t, image.Files.Dir, map[string]string{filepath.Base(image.Files.Disk()): "disk"})
		testkit.Must(e.TakeSnapshot(t.Context(), image, func(runtime.Line) {}))(t)
		testkit.Check(t, images.Publish(t.Context(), catalog.BuildResult{Image: image}, catalog.Config{}, func() {}))
	}
	return images, e
}

// prebuilt is a builder for images that are built already.
type prebuilt struct{ catalog.Builder }

func (prebuilt) Prepare(result catalog.BuildResult) (engine.Image, error) { return result.Image, nil }

func (prebuilt) Capture(ctx context.Context, vm *engine.Handle, files snapshot.Image) (catalog.BuildResult, error) {
	image, err := vm.Save(ctx, files)
	return catalog.BuildResult{Image: image}, err
}
