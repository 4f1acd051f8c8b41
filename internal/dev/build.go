package dev

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/toapi"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/builder"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// buildSandbox brings a sandbox's image up to date. It does nothing if the published
// version is current, reuses the cached one if that is, and only otherwise builds.
func (s *Server) buildSandbox(ctx context.Context, service *config.Service, sandbox *config.Sandbox, fresh bool) (_ served, err error) {
	attempt := s.history.begin(service, sandbox)
	defer func() {
		published, _ := s.node.Catalog.Image(attempt.build.ImageARN) // there is none until a build has succeeded
		attempt.end(published.LatestActive(), err)
	}()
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
	image, err = s.node.Network.WithEgress(image)
	if err != nil {
		return next, err
	}
	for _, secret := range image.Egress.Secrets {
		next.secrets += secret.Value + "\n"
	}
	files, err := s.selectFiles(service, sandbox)
	if err != nil {
		return next, err
	}
	stamp := files.Stamp()
	next.cacheKey, err = s.cacheKey(files, image, sandbox.Build)
	if err != nil || next.isLike(s.sandboxes.get(sandbox.Name)) {
		return next, err
	}

	cache := s.node.Temporary.Cache(string(s.options.Runtime), next.id)
	cached := cache.Latest()
	// Without a snapshot to try, only a build can tell that the image is still there.
	if cached != nil && cached.Key == next.cacheKey && !fresh && s.node.Engine.HasSnapshots() {
		err := s.publish(ctx, cache, cached, image.Egress, settings)
		if err == nil {
			s.report.reusing(sandbox.Name, cached.Number)
			s.drafts.prepare(sandbox.Name, cached.Files.Disk())
		}
		if err == nil || ctx.Err() != nil {
			return next, err
		}
		s.report.Warning(fmt.Sprintf("the stored snapshot of %s is of no use: %v", sandbox.Name, err))
	}

	entry := &snapshot.Entry{Number: s.lastKeptNumber(image.ARN) + 1, Key: next.cacheKey}
	if cached != nil {
		entry.Number = max(entry.Number, cached.Number+1)
	}
	s.report.say("Building %s from %s", sandbox.Name, cmp.Or(sandbox.Image, sandbox.Artifact))
	if entry.Files, err = s.node.Temporary.NewImage(); err != nil {
		return next, err
	}
	image.Version, image.Files = fmt.Sprintf("%d.0", entry.Number), entry.Files
	attempt.building(image.Version)
	err = s.watcher.untilEdit(ctx, func(ctx context.Context) error {
		reuse := builder.Reuse{Fresh: fresh, Indexed: true, Draft: s.drafts.await(ctx, sandbox.Name)}
		result, err := s.node.Builder.Build(ctx, image, files, sandbox.Build, reuse)
		if err == nil {
			entry.Result, err = json.Marshal(result)
		}
		return err
	})
	if files.Stamp() != stamp {
		// The build may have read other contents than the key stands for. If the edit were undone, it would pass for current.
		entry.Key = rand.Text()
		// The same contents are built again only once, since a tool may rewrite them all the time.
		if s.sandboxes.get(sandbox.Name).suspectKey != next.cacheKey {
			next.suspectKey, next.cacheKey = next.cacheKey, entry.Key
		}
	}
	if err == nil {
		err = cache.Add(entry)
	}
	if err != nil {
		_ = entry.Files.Remove() // the session's end tries again
	} else {
		err = s.publish(ctx, cache, entry, image.Egress, settings)
	}
	if err != nil {
		s.drafts.replaceIfUsed(sandbox.Name)
		return next, err
	}
	s.drafts.prepare(sandbox.Name, entry.Files.Disk())
	return next, nil
}

func (s *Server) selectFiles(service *config.Service, sandbox *config.Sandbox) (*artifact.Files, error) {
	files, notices, err := artifact.Select(service.ArtifactRules(sandbox))
	if err != nil {
		return nil, err
	}
	for _, notice := range notices {
		s.report.sayOnce(notice)
	}
	files.Entries = slices.DeleteFunc(files.Entries, func(entry artifact.Entry) bool {
		return !files.InMemory(entry.Path) && s.isOurs(filepath.Join(files.Root, entry.Path))
	})
	return files, nil
}

// settingsOf returns the sandbox as CreateMicrovmImage would be told of it.
func (s *Server) settingsOf(service *config.Service, sandbox *config.Sandbox) catalog.Config {
	settings := toapi.Image(sandbox, service.Region)
	settings.BuildRoleARN = "arn:aws:iam::" + arn.LocalAccount + ":role/sandpit-dev"
	settings.CodeArtifact.URI = "file://" + filepath.ToSlash(sandbox.ArtifactDir)
	if sandbox.Image != "" {
		settings.CodeArtifact.URI = "docker-image://" + sandbox.Image
	}
	settings.Description, settings.Environment = &sandbox.Description, s.account.environment(sandbox)
	return api.StoredConfig(settings)
}

// cacheKey fingerprints all that goes into a snapshot, other than the base images.
// It is stored, so it leaves out the values of secrets, which no snapshot holds.
func (s *Server) cacheKey(files *artifact.Files, image engine.Image, spec buildspec.Spec) (string, error) {
	digest, err := files.Digest()
	if err != nil {
		return "", err
	}
	settings, err := json.Marshal(struct {
		engine.Image
		Rules rules.Rules    `json:"rules,omitzero"`
		Build buildspec.Spec `json:"build,omitzero"`
	}{image, image.Egress.WithoutValues(), spec})
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(settings, digest, s.node.Builder.RuntimeVersion))), err
}

// publish makes an entry launchable, under rules that the cache does not keep. It holds the entry while anything needs it.
func (s *Server) publish(ctx context.Context, cache snapshot.Cache, entry *snapshot.Entry, egress rules.Rules, settings catalog.Config) error {
	var result catalog.BuildResult
	if err := json.Unmarshal(entry.Result, &result); err != nil {
		return err
	}
	result.Image.Egress = egress
	if err := entry.Hold(); err != nil {
		return err
	}
	defer cache.Prune()
	return s.node.Catalog.Publish(ctx, result.In(entry.Files), settings, func() {
		entry.Release()
		cache.Prune()
	})
}

// isOurs reports whether sandpit itself writes to a path. In an artifact, as
// with `sandpit dev 2>dev.log`, each build would otherwise set off the next.
func (s *Server) isOurs(path string) bool {
	if rest, found := strings.CutPrefix(path, string(s.node.Home)); found && (rest == "" || os.IsPathSeparator(rest[0])) {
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
