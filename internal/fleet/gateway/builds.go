package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node/builder"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// noBuilderTimeout is how long a build waits while the fleet has no builder at all. It waits longer for a busy one.
	noBuilderTimeout = 2 * time.Minute
	// maxEventBytes bounds one line of a builder's reply.
	maxEventBytes = 8 << 20
)

var (
	errNoBuilder   = &catalog.Failure{Reason: "The fleet has no worker that builds. Start one with --role build or --role all."}
	errBuilderLost = &catalog.Failure{Reason: "The build was interrupted when its worker was lost."}
)

// builds is the [catalog.Builder] that has workers do the work.
type builds struct{ *Gateway }

func (builds) Prepare(result catalog.BuildResult) (engine.Image, error) { return result.Image, nil }

func (builds) Capture(ctx context.Context, vm *engine.Handle, files snapshot.Image) (catalog.BuildResult, error) {
	image, err := vm.Save(ctx, files)
	return catalog.BuildResult{Image: image}, err
}

func (b builds) BuildZip(ctx context.Context, request catalog.BuildRequest) (*catalog.BuildResult, *catalog.Sizes, error) {
	outcome, err := b.run(ctx, request)
	if err = cmp.Or(err, outcome.Error.Err()); err == nil {
		return b.accept(ctx, request, outcome)
	}
	if _, isTheirs := errors.AsType[*catalog.Failure](err); !isTheirs && fault.Unavailable.Has(err) {
		b.warn("a build failed", err, "image", request.Image.Name)
		err = &catalog.Failure{Reason: reasonFor(err)}
	}
	return nil, outcome.Sizes, err
}

// run returns a builder's last event.
func (b builds) run(ctx context.Context, request catalog.BuildRequest) (none protocol.BuildEvent, err error) {
	if request.Zip == "" {
		if request.Zip, err = b.fetch(ctx, request); request.Zip != "" {
			defer os.Remove(request.Zip)
		}
	}
	if err := cmp.Or(err, b.Health()); err != nil {
		return none, err
	}
	for seenAt := time.Now(); time.Since(seenAt) < noBuilderTimeout; {
		for _, m := range b.members.view.Load().builders(request.Image.ARN) {
			if _, err := m.ping(ctx, 3*quickTimeout); err != nil {
				continue
			}
			seenAt = time.Now()
			if outcome, err := b.runOn(ctx, m, request); !errors.Is(err, engine.ErrCapacity) && !errors.Is(err, protocol.ErrUnreachable) {
				return outcome, err
			}
		}
		if !bounded.Sleep(ctx, longestPause) {
			return none, context.Cause(ctx)
		}
	}
	return none, errNoBuilder
}

// fetch reads an artifact in S3 with the gateway's own AWS settings, since a worker has none.
func (b builds) fetch(ctx context.Context, request catalog.BuildRequest) (path string, _ error) {
	zip, err := b.scratch.NewUpload()
	if err != nil {
		return "", err
	}
	zip.Close()
	err = builder.Fetch(ctx, request.Image.Region, request.Config.CodeArtifact, zip.Name(), b.options.MayRead, func(int64) error { return nil })
	if err = builder.ArtifactFailure(err); err != nil && !request.Config.Logging.IsDisabled() {
		b.Events.Lines().WriteNow(logs.Line{Source: request.Image.ARN, Time: time.Now(), Stream: string(runtime.Sandpit), Text: err.Error()})
	}
	return zip.Name(), err
}

// builders puts the least busy first. Among those, an image keeps to the one that has its earlier steps cached.
func (v *view) builders(imageARN string) []*member {
	able := slices.DeleteFunc(slices.Collect(maps.Values(v.byID)), func(m *member) bool {
		w := m.info()
		return w.Lost || w.Load.Draining || w.Profile.Role == protocol.RunOnly || w.Silent > silentAfter
	})
	able = byScore(imageARN, able, func(m *member) string { return m.id })
	busy := func(m *member) int64 { return max(m.building.Load(), int64(m.info().Load.Builds)) }
	slices.SortStableFunc(able, func(a, b *member) int { return cmp.Compare(busy(a), busy(b)) })
	return able
}

func (b builds) runOn(ctx context.Context, m *member, request catalog.BuildRequest) (none protocol.BuildEvent, _ error) {
	m.building.Add(1)
	defer m.building.Add(-1)
	zip, err := os.Open(request.Zip)
	if err != nil {
		return none, err
	}
	defer zip.Close()
	header, _ := json.Marshal(protocol.Build{ // a plain struct
		Version: protocol.VersionOf(request.Image), Config: request.Config, Spec: request.Spec, Secrets: request.Spec.Secrets,
		Login: protocol.Login(request.Spec.Login), ParentBundle: request.ParentBundle, Fresh: request.Fresh, WantsLines: request.Print != nil,
	})
	client := m.newHTTP2()
	defer client.CloseIdleConnections()
	response, err := protocol.Post(ctx, client, identity.WorkerHost(m.id), protocol.BuildPath, io.MultiReader(bytes.NewReader(append(header, '\n')), zip))
	if errors.Is(err, protocol.ErrNoAnswer) {
		return none, errBuilderLost
	} else if err != nil {
		return none, err
	}
	defer response.Body.Close()
	for events := bufio.NewReader(response.Body); ; {
		var event protocol.BuildEvent
		switch err := guest.ReadMessage(events, maxEventBytes, &event); {
		case err != nil:
			return none, errBuilderLost
		case event.Ended:
			return event, nil
		case request.Print != nil:
			request.Print(strings.TrimSuffix(string(event.Line), "\n"))
		}
	}
}

// accept takes from a builder only what a build finds out.
func (b builds) accept(ctx context.Context, request catalog.BuildRequest, outcome protocol.BuildEvent) (*catalog.BuildResult, *catalog.Sizes, error) {
	if outcome.Result == nil {
		return nil, nil, errBuilderLost
	}
	built, image := outcome.Result.Image, request.Image
	image.App, image.HasEgress, image.Bundle, image.MidStartup = built.App, !image.Egress.IsZero(), built.Bundle, outcome.Result.MidStartup
	if built.LogSource != "" {
		image.LogSource = image.ARN
	}
	if committed, err := b.bundles.IsCommitted(ctx, image.Bundle.ID); !committed && !errors.Is(err, database.ErrDown) { // storing the version checks again
		return nil, nil, cmp.Or(err, rows.ErrNoSnapshot)
	}
	b.prefetch(&image, b.members.view.Load().rank(image.Bundle).window(minSpread))
	return &catalog.BuildResult{Image: image, MidStartup: image.MidStartup, Runtime: outcome.Result.Runtime}, outcome.Sizes, nil
}
