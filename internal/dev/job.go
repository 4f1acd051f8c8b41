package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
)

// StartForJob is [Start] for one launch of a sandbox of the service that options.Config gives. It says nothing unless it has to build.
func StartForJob(ctx context.Context, options Options, service *config.Service, sandbox *config.Sandbox) (*Server, error) {
	options.Sandbox, options.OneOff, options.Spares = sandbox.Name, true, engine.FirstSpareOnly
	options.ShortLived = true
	s := newServer(options)
	s.report.forJob = true
	defer s.awaitFirstBuild(ctx, SandboxID(service, sandbox))()
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.account.roles.Await(ctx)
	return s, nil
}

// awaitFirstBuild lets jobs that start together share one pull and build. It only saves work, so it gives up on any failure.
func (s *Server) awaitFirstBuild(ctx context.Context, sandboxID string) (release func()) {
	home, err := state.Open()
	if err != nil {
		return func() {}
	}
	cache := (&snapshot.Store{Home: home}).Cache(string(s.options.Runtime), sandboxID)
	if cache.Latest() != nil {
		return func() {}
	}
	_ = os.MkdirAll(home.Snapshots(), 0o700)
	lock := state.LockFile(filepath.Join(home.Snapshots(), fmt.Sprintf("%s-%s.lock", s.options.Runtime, sandboxID)))
	if locked, err := lock.TryLock(); !locked && err == nil {
		s.report.say("Waiting for another `sandpit run`, which is building the same image")
		_, _ = lock.TryLockContext(ctx, 20*time.Millisecond)
	}
	return func() {
		if lock.Locked() {
			os.Remove(lock.Path())
		}
		lock.Close()
	}
}
