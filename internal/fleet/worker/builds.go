package worker

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/node/builder"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// maxBuilds is how many run here at a time. Gateways keep the rest waiting.
const maxBuilds = 8

// serveBuild ends the build if its gateway goes away.
func (w *Worker) serveBuild(rw http.ResponseWriter, req *http.Request) {
	defer w.builds.Add(-1)
	if w.builds.Add(1) > maxBuilds || w.draining.Load() || w.options.Role == protocol.RunOnly || !bounded.IsClosed(w.joined) {
		protocol.Refuse(rw, engine.ErrCapacity)
		return
	}
	var sending sync.Mutex
	ended := false
	send := func(event protocol.BuildEvent) {
		sending.Lock()
		defer sending.Unlock()
		if !ended { // the reply must not be used once the handler has returned
			_ = json.NewEncoder(rw).Encode(event) // if it fails, the request's context ends
			_ = http.NewResponseController(rw).Flush()
		}
		ended = ended || event.Ended
	}
	result, sizes, err := w.build(req.Context(), bufio.NewReader(req.Body), func(line string) { send(protocol.BuildEvent{Line: []byte(line + "\n")}) })

	flushing, cancel := context.WithTimeout(req.Context(), callTimeout)
	defer cancel()
	w.lines.Flush(flushing) // a deploy stops reading the log when the build has ended
	send(protocol.BuildEvent{Ended: true, Result: result, Sizes: sizes, Error: protocol.ErrorOf(err)})
}

func (w *Worker) build(ctx context.Context, body *bufio.Reader, print func(string)) (*catalog.BuildResult, *catalog.Sizes, error) {
	scratch, err := w.node.Snapshots.NewImage()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = scratch.Remove() }() // or the next process does
	request, err := w.receiveBuild(ctx, body, scratch.Dir, print)
	if err != nil {
		return nil, nil, builder.ArtifactFailure(err)
	}
	result, sizes, err := w.node.Builder.BuildZip(ctx, request)
	if err != nil {
		return nil, sizes, err
	}
	files, portable := request.Image.Files, w.node.Portable()
	programs, err := portable.ProgramsOf(files.Snapshot().Dir)
	if err != nil {
		return nil, nil, err
	}
	id, err := w.cache.PutImage(ctx, files.Dir, filepath.Join(portable.ProgramsDir(), programs))
	if err != nil {
		return nil, nil, err
	}
	result.Image.Bundle = engine.Bundle{ID: id, DiskBytes: sizes.Code, SnapshotBytes: sizes.Memory, CPUFeatures: portable.CPUFeatures()}
	return result, sizes, nil
}

// receiveBuild puts all of the build's files in dir.
func (w *Worker) receiveBuild(ctx context.Context, body *bufio.Reader, dir string, print func(string)) (request catalog.BuildRequest, _ error) {
	var build protocol.Build
	line, err := body.ReadBytes('\n')
	if err := cmp.Or(err, json.Unmarshal(line, &build)); err != nil {
		return request, err
	}
	request = catalog.BuildRequest{Image: build.Version.Whole(), Config: build.Config, Spec: build.Spec, Zip: filepath.Join(dir, "artifact.zip")}
	request.Spec.Secrets, request.Spec.Login, request.Fresh = build.Secrets, buildspec.Login(build.Login), build.Fresh
	request.Image.Files = w.node.Snapshots.ImageAt(filepath.Join(dir, "image"))
	if build.WantsLines {
		request.Print = print
	}
	if err := errors.Join(request.Image.Files.Create(), builder.WriteZip(request.Zip, body, w.node.Engine.CheckDiskRoom)); err != nil || build.ParentBundle == "" {
		return request, err
	}
	parent := w.node.Snapshots.ImageAt(filepath.Join(dir, "parent"))
	request.ParentDisk = parent.Disk()
	return request, w.cache.FetchImage(ctx, build.ParentBundle, parent.Dir, w.node.Portable().ProgramsDir())
}
