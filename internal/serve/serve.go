// Package serve is `sandpit serve`: the API with no serverless.yml, as strict
// as AWS, for callers with keys. Its images, records and MicroVMs outlast it.
//
// It is also `sandpit gateway`, which puts the same front before a fleet, and `sandpit worker`.
package serve

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/serve/backup"
	"github.com/sandpit/sandpit/internal/state"
)

// Run serves until ctx ends.
func Run(ctx context.Context, options Options) error {
	s, err := openServer(ctx, options)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.openLocalKeys(); err != nil {
		return err
	}
	if err := s.listen(); err != nil {
		return err
	}
	proxy := s.newProxy(func(imageARN string, status int) { s.node.Monitor.Answered(imageARN, status, 1) })
	hosts := ingress.NewHosts(proxy, s.Domain)
	s.node, err = node.Open(ctx, node.Options{
		Settings:     s.Settings,
		Hosted:       true,
		MayRead:      s.mayRead,
		Credentials:  func(vm *engine.MicroVM) imds.Source { return s.roles.source(vm.ExecutionRoleARN, vm.ID) },
		SelfAPI:      api.Self,
		OpenEndpoint: hosts.Open,
		Reporter:     s.report,
		Alarmed:      s.alarms.alarmed,
	})
	if err != nil {
		return err
	}
	n := s.node
	s.tokens.SetKey(n.TokenKey)
	defer s.auditKeys(ctx)()
	web := newWebServer(s.mountProtocols(proxy, parts{
		backend: control.Local(n.Engine), catalog: n.Catalog, logs: n.Logs, monitor: n.Monitor, network: n.Network, metrics: n.Metrics(), health: n.Health,
		adopted: engine.Handles(n.Engine.List()), aroundEndpoints: hosts.Around,
	}))
	defer web.Close()
	stopBackups := s.serveBackups()
	err = s.serve(ctx, web, s.listener)
	stopBackups()
	return errors.Join(err, s.stop())
}

func (s *server) openLocalKeys() error {
	home, err := state.Open()
	if err != nil || s.NoAuth {
		return err
	}
	keys, err := auth.OpenKeys(home)
	if err == nil {
		s.useKeys(keys, "SANDPIT_HOME", home)
	}
	return err
}

func (s *server) stop() (err error) {
	var left, terminated int
	if s.TerminateOnStop {
		terminated, err = s.node.Close()
	} else {
		left, terminated, err = s.node.Detach()
	}
	s.report.stopped(left, terminated)
	return err
}

// serveBackups helps `sandpit backup` until stop is called. The server can do its work without that.
func (s *server) serveBackups() (stop func()) {
	stop, err := backup.Listen(backup.Server{Dir: s.node.Snapshots.Dir, Engine: s.node.Engine, Catalog: s.node.Catalog, Log: s.report.log})
	if err == nil {
		return stop
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		s.report.Warning("`sandpit backup` will not work until the server is restarted: " + err.Error())
	}
	return func() {}
}
