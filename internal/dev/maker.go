package dev

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
)

// make publishes a version of a sandbox, unless the current one is still
// right. It loads the stored snapshot if that is, and only otherwise builds.
func (s *Server) make(ctx context.Context, service *config.Service, sandbox *config.Sandbox, afresh bool) (served, error) {
	settings := s.settingsOf(service, sandbox)
	image := settings.Image(service.Region, sandbox.ImageName)
	next := served{name: sandbox.Name, id: SandboxID(service, sandbox), source: sandbox.ArtifactDir, imageARN: image.ARN}
	if sandbox.Image != "" {
		next.source, next.fromImage = sandbox.Image, true
	}
	if sandbox.Observability.Logs.Enabled {
		image.LogSource = next.id
	}
	image.Egress, image.App.Setuid = sandbox.Egress, sandbox.Setuid
	image, err := s.platform.WithEgress(image)
	if err != nil {
		return next, err
	}
	for _, secret := range image.Egress.Secrets {
		next.secrets += secret.Value + "\n"
	}
	files, notices, err := artifact.Select(service.ArtifactRules(sandbox))
	if err != nil {
		return next, err
	}
	for _, notice := range notices {
		s.report.sayOnce(notice)
	}
	files.Entries = slices.DeleteFunc(files.Entries, func(entry artifact.Entry) bool {
		return !files.InMemory(entry.Path) && s.isOurs(filepath.Join(files.Root, entry.Path))
	})
	if next.recipe, err = s.recipe(files, image, sandbox.Build); err != nil || next.isLike(s.sandboxes.get(sandbox.Name)) {
		return next, err
	}

	shelf := shelf{dir: s.platform.Home.Snapshots(string(s.options.Runtime), next.id), discard: s.platform.Discard}
	stored := shelf.latest()
	// Without a snapshot to try, only a build can tell that the image is still there.
	if stored != nil && stored.Recipe == next.recipe && !afresh && s.platform.Engine.HasSnapshots() {
		stored.Product.Image.Egress = image.Egress
		if err = s.publish(ctx, shelf, stored, settings); err == nil {
			s.report.say("Reusing the snapshot of %s, version %s.", sandbox.Name, stored.Product.Image.Version)
		}
		if err == nil || ctx.Err() != nil {
			return next, err
		}
		s.report.Warning(fmt.Sprintf("the stored snapshot of %s is of no use: %v", sandbox.Name, err))
	}

	built := &entry{Number: 1, Recipe: next.recipe}
	if stored != nil {
		built.Number = stored.Number + 1
	}
	image.Version = fmt.Sprintf("%d.0", built.Number)
	s.report.say("Building %s from %s", sandbox.Name, cmp.Or(sandbox.Image, sandbox.Artifact))
	scratch, err := os.MkdirTemp(s.platform.Session.Dir, "build-")
	if err != nil {
		return next, err
	}
	built.dir = scratch
	err = s.watcher.untilEdit(ctx, func(ctx context.Context) (err error) {
		built.Product, err = s.platform.Make(ctx, image, files, sandbox.Build, scratch, afresh)
		return err
	})
	if err == nil {
		err = shelf.add(built)
	}
	if err != nil {
		_ = s.platform.Discard(scratch) // the session's end tries again
		return next, err
	}
	return next, s.publish(ctx, shelf, built, settings)
}

// settingsOf returns the sandbox as CreateMicrovmImage would be told of it.
func (s *Server) settingsOf(service *config.Service, sandbox *config.Sandbox) catalog.Config {
	settings := catalog.ConfigOf(sandbox, service.Region)
	settings.BuildRoleARN = "arn:aws:iam::" + arn.LocalAccount + ":role/sandpit-dev"
	settings.CodeArtifact.URI = "file://" + filepath.ToSlash(sandbox.ArtifactDir)
	if sandbox.Image != "" {
		settings.CodeArtifact.URI = "docker-image://" + sandbox.Image
	}
	settings.Description, settings.Environment = &sandbox.Description, s.account.environment(sandbox)
	return settings.WithDefaults(service.Region)
}

// recipe fingerprints all that goes into a snapshot, other than the base images.
// It is stored, so it leaves out the values of secrets, which no snapshot holds.
func (s *Server) recipe(files *artifact.Files, image engine.Image, spec buildspec.Spec) (string, error) {
	digest, err := files.Digest()
	if err != nil {
		return "", err
	}
	settings, err := json.Marshal(struct {
		engine.Image
		Rules rules.Rules    `json:"rules,omitzero"`
		Build buildspec.Spec `json:"build,omitzero"`
	}{image, image.Egress.WithoutValues(), spec})
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(settings, digest, s.platform.RuntimeVersion()))), err
}

func (s *Server) publish(ctx context.Context, shelf shelf, e *entry, settings catalog.Config) error {
	if err := e.hold(); err != nil {
		return err
	}
	release := func() {
		e.release()
		shelf.tidy()
	}
	image, snapshot := node.Locate(e.Product, e.dir)
	version, err := s.platform.Engine.LoadWarm(ctx, image, snapshot, release)
	if err != nil {
		release()
		return err
	}
	if err := s.platform.Catalog.Publish(version, settings, node.SizesOf(e.dir)); err != nil {
		version.Retire()
		return err
	}
	shelf.tidy()
	return nil
}

// isOurs reports whether sandpit itself writes to a path. In an artifact, as
// with `sandpit dev 2>dev.log`, each build would otherwise set off the next.
func (s *Server) isOurs(path string) bool {
	if rest, found := strings.CutPrefix(path, string(s.platform.Home)); found && (rest == "" || os.IsPathSeparator(rest[0])) {
		return true
	}
	console, ok := s.options.Console.(*os.File)
	if !ok {
		return false
	}
	consoleInfo, err := console.Stat()
	if err != nil || !consoleInfo.Mode().IsRegular() {
		return false
	}
	info, err := os.Lstat(path)
	return err == nil && os.SameFile(info, consoleInfo)
}
