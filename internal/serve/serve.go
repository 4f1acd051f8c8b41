// Package serve is `sandpit serve`: the API with no serverless.yml, as strict
// as AWS, for callers with keys. Its images, records and MicroVMs outlast it.
package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/api/e2b"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/dashboard"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/serve/backup"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/console"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/paced"
)

// idleTimeout closes a connection that has no request. It is longer than the SDKs' and load balancers' own.
const idleTimeout = 2 * time.Minute

type server struct {
	Options
	report reporter
	// keys is nil with NoAuth, and tls for plain HTTP.
	keys      *auth.Keys
	tls       *tls.Config
	tokens    *token.Issuer
	roles     *roles
	node      *node.Node
	dashboard *dashboard.Dashboard
}

// Run serves until ctx ends.
func Run(ctx context.Context, options Options) error {
	if err := options.check(); err != nil {
		return err
	}
	options.Domain = hostname.Of(options.Domain)
	out := console.New(options.Console)
	defer out.Close()
	s := &server{Options: options, report: newReporter(out, options.LogFormat)}
	if err := s.loadSecrets(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return fmt.Errorf("%w\nChoose another address with --listen", err)
	}
	defer listener.Close()
	options.Network.Confined, options.Network.APIPort = true, listener.Addr().(*net.TCPAddr).AddrPort().Port()

	alarms := newNotifier(s.report.log, s.AlarmWebhook, http.DefaultTransport)
	defer alarms.close()

	proxy := ingress.Proxy{Tokens: s.tokens, Log: s.report.log}
	proxy.Answered = func(vm *engine.Handle, status int, _ *http.Request) {
		s.node.Monitor.Answered(vm.Version.ARN, status, 1)
	}
	hosts := ingress.NewHosts(proxy, s.Domain)
	s.node, err = node.Open(ctx, node.Options{
		Settings:     options.Settings,
		Hosted:       true,
		MayRead:      func(bucket string) bool { return slices.Contains(options.ArtifactBuckets, bucket) },
		Credentials:  s.roles.source,
		SelfAPI:      api.Self,
		OpenEndpoint: hosts.Open,
		Reporter:     s.report,
		Alarmed:      alarms.alarmed,
	})
	if err != nil {
		return err
	}
	s.tokens.SetKey(s.node.TokenKey)
	defer s.auditKeys(ctx)()
	previews := s.newPreviews(proxy)
	sdks := s.mountProtocols(proxy, previews)
	web := newWebServer(previews.Around(sdks.AroundHosts(hosts.Around(sdks.Around(paced.Handler(s.dashboard))))))
	defer web.Close()
	stopBackups := s.serveBackups()
	err = s.serve(ctx, web, listener)
	stopBackups()
	return errors.Join(err, s.stop())
}

func newWebServer(handler http.Handler) *http.Server {
	web := ingress.NewServer(handler)
	web.IdleTimeout = idleTimeout
	web.DisableGeneralOptionsHandler = true // it has no deadline
	return web
}

func (s *server) usesTLS() bool { return s.tls != nil || s.BehindTLSProxy }

// guestDomain ends the host names at which browsers may load a guest's pages.
func (s *server) guestDomain() string {
	if domain := cmp.Or(hostname.Of(s.PreviewDomain), s.Domain); domain != DefaultDomain || s.usesTLS() {
		return domain
	}
	return ingress.LocalPreviewDomain
}

func (s *server) newPreviews(proxy ingress.Proxy) *ingress.Previews {
	options := ingress.PreviewOptions{Proxy: proxy, Domain: s.guestDomain(), TLS: s.usesTLS()}
	if s.keys != nil {
		options.Keys = s.keys
	}
	return ingress.NewPreviews(options, engine.Handles(s.node.Engine.List()))
}

// mountProtocols puts the API, the dashboard and E2B's protocol over one control.
func (s *server) mountProtocols(proxy ingress.Proxy, previews *ingress.Previews) *e2b.Server {
	n, hosts := s.node, []string{s.Domain, hostname.Of(s.Listen)}
	microVMs := control.New(control.Options{
		Backend: control.Local(n.Engine), Catalog: n.Catalog, Tokens: s.tokens, Previews: previews, Log: s.report.log, Hosted: true, MaxLifetime: s.MaxLifetime,
		MaxSuspended: s.MaxSuspended, Keys: s.keys, CheckEgress: n.Network.CheckLaunchEgress,
	})
	handler := api.NewHandler(api.Options{
		Control: microVMs, Catalog: n.Catalog, Logs: n.Logs, Metrics: n.Metrics(), MetricsToken: s.MetricsToken,
		CheckEgress: n.Network.CheckEgress, Health: n.Health, Region: s.Region, Keys: s.keys,
	})
	if s.NoAuth {
		handler = api.LocalOnly(handler, hosts...)
	}
	s.dashboard = dashboard.Mount(handler, dashboard.Options{
		Control: microVMs, Catalog: n.Catalog, Monitor: n.Monitor, Proxy: proxy, Region: s.Region, Keys: s.keys,
		Hosts: hosts, TLS: s.usesTLS(),
	})
	return e2b.New(e2b.Options{
		Control: microVMs, Proxy: proxy, Region: s.Region, Domain: s.guestDomain(), TLS: s.usesTLS(), BehindTLSProxy: s.BehindTLSProxy,
		PublicPorts: s.E2BPublicPorts, Keys: s.keys, LocalHosts: hosts,
	})
}

func (s *server) serve(ctx context.Context, web *http.Server, listener net.Listener) error {
	scheme := "http"
	if s.tls != nil {
		scheme = "https"
		web.Protocols.SetHTTP2(true)
	}
	limited := connlimit.NewListener(listener, s.tls, connlimit.DefaultLimits(), s.report.log)
	failed := make(chan error, 1)
	go func() { failed <- limited.Serve(web) }()
	endpoint := scheme + "://" + listener.Addr().String()
	s.report.ready(endpoint, s.Domain, s.dashboard.Address(endpoint))
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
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
