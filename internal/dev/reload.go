package dev

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/toapi"
	"github.com/sandpit/sandpit/internal/state"
)

// project is a configuration, and the sandboxes of it that are to be served.
type project struct {
	*config.Service
	wanted []*config.Sandbox
}

func (s *Server) loadConfig() (project, error) {
	options := s.options.Config
	options.Local = true
	if s.options.Sandbox != "" {
		options.Only = []string{s.options.Sandbox}
	}
	service, err := config.Load(options)
	if err != nil {
		return project{}, err
	}
	for _, warning := range service.Warnings {
		s.report.sayOnce("Warning: " + warning.String())
	}

	p := project{Service: service}
	if s.options.Sandbox != "" {
		if _, err := service.Sandbox(s.options.Sandbox); err != nil {
			return p, err
		}
	}
	var remote error
	for i := range service.Sandboxes {
		switch sandbox := &service.Sandboxes[i]; {
		case s.options.Sandbox != "" && sandbox.Name != s.options.Sandbox:
		case sandbox.InS3():
			remote = errors.Join(remote, fmt.Errorf("sandbox %s cannot run locally, since its artifact is %s; make that a directory with a Dockerfile",
				sandbox.Name, sandbox.Artifact))
		default:
			p.wanted = append(p.wanted, sandbox)
		}
	}
	switch {
	case len(p.wanted) == 0 && remote != nil:
		return p, remote
	case len(p.wanted) == 0:
		return p, fmt.Errorf("%s has no sandboxes\nAdd one under `sandboxes:`, with `artifact:` naming a directory that has a Dockerfile", service.File)
	case remote != nil:
		s.report.Warning(remote.Error())
	}
	return p, nil
}

// apply brings what is served in line with the project, and reports whether
// anything had to change. A sandbox that fails to build stays as it was.
func (s *Server) apply(ctx context.Context, p project, fresh bool) (changed bool, err error) {
	if err := s.follow(p); err != nil {
		s.history.rejected(err)
		return false, err
	}
	s.history.accepted(p)

	var next []served
	for _, sandbox := range p.wanted {
		made, buildErr := served{}, errEdited // after an edit, the rest are left to the next round
		if s.watcher.pending == "" {
			made, buildErr = s.buildSandbox(ctx, p.Service, sandbox, fresh)
		}
		if buildErr != nil && ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		if buildErr != nil {
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", sandbox.Name, buildErr))
			made = s.sandboxes.get(sandbox.Name)
		}
		if made != (served{}) {
			next = append(next, made)
		}
	}
	changed = s.sandboxes.replace(p.Service, next)
	s.drafts.keepOnly(next)
	if errors.Is(err, errEdited) {
		return changed, err
	}
	s.watcher.interruptions = 0
	return changed, errors.Join(err, s.announce(p.Service))
}

// follow puts into effect all of the project that needs no build.
func (s *Server) follow(p project) error {
	if !s.options.OneOff { // before any file is read, so that no edit is missed
		var sources []artifact.Source
		for _, sandbox := range p.wanted {
			if sandbox.ArtifactDir != "" {
				sources = append(sources, sandbox.Source())
			}
		}
		if err := s.watcher.watch(sources, p.Inputs); err != nil {
			return err
		}
	}
	s.account.follow(p)
	return s.observe(p)
}

// observe puts each sandbox's observability block into effect, which needs no build.
func (s *Server) observe(p project) error {
	var watched []string
	for _, sandbox := range p.wanted {
		settings, warnings := toapi.Observability(sandbox)
		for _, warning := range warnings {
			s.report.sayOnce("Warning: " + warning)
		}
		imageARN := arn.Image(p.Region, sandbox.ImageName)
		changed, err := s.node.Monitor.Watch(imageARN, SandboxID(p.Service, sandbox), settings)
		if err != nil {
			return fmt.Errorf("sandbox %s: %w", sandbox.Name, err)
		}
		if changed && s.sandboxes.get(sandbox.Name) != (served{}) {
			s.report.say("↻ the new filters and alarms of %s are in effect", sandbox.Name)
		}
		watched = append(watched, imageARN)
	}
	for _, old := range s.observed {
		if !slices.Contains(watched, old) {
			s.node.Monitor.Forget(old)
		}
	}
	s.observed = watched
	return nil
}

func (s *Server) announce(service *config.Service) error {
	if s.options.OneOff {
		return nil
	}
	announcement := state.Announcement{Endpoint: s.Endpoint, ConfigFile: service.File, Stage: service.Stage}
	for _, sandbox := range s.sandboxes.list() {
		announcement.SandboxIDs = append(announcement.SandboxIDs, sandbox.id)
	}
	return s.node.Session.Announce(announcement)
}

// applyFirst starts again whenever an edit ends a build. From then on a failure
// may be that of a half-finished edit, so it waits for the next one.
func (s *Server) applyFirst(ctx context.Context, p project) error {
	_, err := s.apply(ctx, p, s.options.Rebuild)
	if !errors.Is(err, errEdited) {
		return err
	}
	for err != nil {
		if ctx.Err() == nil && !errors.Is(err, errEdited) {
			s.report.say("↻ build failed: %s", indentRest(err.Error()+"\nThe next edit starts it again."))
		}
		path := s.watcher.next(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		s.report.rebuilding(path)
		_, err = s.reload(ctx, s.options.Rebuild)
	}
	return nil
}

func (s *Server) rebuildOnEdits(ctx context.Context) {
	for {
		path := s.watcher.next(ctx)
		if ctx.Err() != nil {
			return
		}
		s.report.rebuilding(path)
		started := time.Now()
		changed, err := s.reload(ctx, false)
		if ctx.Err() == nil && !errors.Is(err, errEdited) {
			s.report.rebuilt(time.Since(started), changed, err)
		}
	}
}

func (s *Server) reload(ctx context.Context, fresh bool) (changed bool, err error) {
	p, err := s.loadConfig()
	if problems, ok := errors.AsType[*config.Error](err); ok {
		// The mistake may be fixed in a file that the last good configuration did not read.
		inputs := slices.Concat(s.watcher.files, problems.Inputs)
		slices.Sort(inputs)
		err = errors.Join(err, s.watcher.watch(s.watcher.sources, slices.Compact(inputs)))
	}
	if err != nil {
		s.history.rejected(err)
		return false, err
	}
	return s.apply(ctx, p, fresh)
}
