package simworker

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// Fetch makes a version warm. It asks for the links to its bundle, and downloads nothing.
func (w *Worker) Fetch(bundleID string) error {
	if w.IsWarm(bundleID) {
		return nil
	}
	if _, err := Call(w.ctx, w, protocol.OpenBundle, bundleID); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.warm[protocol.WarmKey(bundleID)] = true
	return nil
}

func (w *Worker) IsWarm(bundleID string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.warm[protocol.WarmKey(bundleID)]
}

// serveBuild makes an image of any zip.
func (w *Worker) serveBuild(rw http.ResponseWriter, r *http.Request) {
	var build protocol.Build
	body := bufio.NewReader(r.Body)
	line, err := body.ReadBytes('\n')
	_, zipErr := io.Copy(io.Discard, body)
	if err := cmp.Or(err, zipErr, json.Unmarshal(line, &build)); err != nil {
		protocol.Refuse(rw, err)
		return
	}
	id, err := w.upload(r.Context(), true)
	image := build.Version.Whole()
	image.LogSource, image.Bundle = image.ARN, engine.Bundle{ID: id, CPUFeatures: w.options.CPUFeatures}
	outcome := protocol.BuildEvent{Ended: true, Result: &catalog.BuildResult{Image: image, Runtime: "simulated"}, Sizes: &catalog.Sizes{}, Error: protocol.ErrorOf(err)}
	_ = json.NewEncoder(rw).Encode(outcome) // the gateway notices
}

// upload stores a tiny image or snapshot, as a real worker does.
func (w *Worker) upload(ctx context.Context, isImage bool) (bundleID string, err error) {
	dir, err := os.MkdirTemp("", "simworker-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := fixture.WriteFiles(dir, map[string]string{"image/disk": rand.Text(), "image/snapshot/memory": rand.Text()}); err != nil {
		return "", err
	}
	cache, err := bundle.OpenCache(bundle.Options{Dir: filepath.Join(dir, "cache"), Store: store{w}})
	switch {
	case err != nil:
		return "", err
	case isImage:
		return cache.PutImage(ctx, filepath.Join(dir, "image"), "")
	}
	return cache.PutSnapshot(ctx, filepath.Join(dir, "image", "snapshot"))
}

// store is the gateway's [bundle.Store].
type store struct{ w *Worker }

func (s store) Begin(ctx context.Context, manifest bundle.Manifest) (bundle.Upload, error) {
	return Call(ctx, s.w, protocol.BeginBundle, manifest)
}

func (s store) Commit(ctx context.Context, id string) error {
	_, err := Call(ctx, s.w, protocol.CommitBundle, id)
	return err
}

func (s store) Open(ctx context.Context, id string) (bundle.Download, error) {
	return Call(ctx, s.w, protocol.OpenBundle, id)
}
