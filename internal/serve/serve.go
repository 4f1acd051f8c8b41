// Package serve is `sandpit serve`: the API with no serverless.yml, as strict
// as AWS, for callers with keys. Its images, records and MicroVMs outlast it.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/dashboard"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/console"
	"github.com/sandpit/sandpit/internal/util/hostname"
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

	var p *node.Node // no request is taken until it is set
	proxy := ingress.Proxy{
		Tokens: s.tokens, Log: s.report.log,
		Answered: func(vm *engine.MicroVM, status int, _ *http.Request) { p.Monitor.Answered(vm, status) },
	}
	hosts := ingress.NewHosts(proxy, s.Domain)
	p, err = node.Open(ctx, node.Options{
		Settings:     options.Settings,
		Hosted:       true,
		MayRead:      func(bucket string) bool { return slices.Contains(options.ArtifactBuckets, bucket) },
		Credentials:  s.roles.source,
		OpenEndpoint: hosts.Open,
		Reporter:     s.report,
		Alarmed:      alarms.alarmed,
	})
	if err != nil {
		return err
	}
	s.tokens.SetKey(p.TokenKey)
	kept := p.Logs()
	defer s.auditKeys(ctx)()
	s.dashboard = dashboard.Mount(s.api(p, kept), dashboard.Options{
		Platform: p, Logs: kept, Proxy: proxy, Region: s.Region, Keys: s.keys, Log: s.report.log,
		Hosts: []string{s.Domain, hostname.Of(s.Listen)}, TLS: s.tls != nil || s.BehindTLSProxy,
	})
	web := newWebServer(hosts.Around(withDeadlines(s.dashboard)))
	defer web.Close()
	stopBackups := s.serveBackups(p)
	err = s.serve(ctx, web, listener)
	stopBackups()
	return errors.Join(err, s.stop(p))
}

func newWebServer(handler http.Handler) *http.Server {
	web := ingress.NewServer(handler)
	web.IdleTimeout = idleTimeout
	web.DisableGeneralOptionsHandler = true // it has no deadline
	return web
}

func (s *server) api(p *node.Node, kept *logs.Store) http.Handler {
	handler := api.NewHandler(api.Options{
		Engine: p.Engine, Catalog: p.Catalog, Tokens: s.tokens, Logs: kept, Platform: p, Region: s.Region,
		Keys: s.keys, Log: s.report.log, Hosted: true, MaxLifetime: s.MaxLifetime, Metrics: p.Metrics(), MetricsToken: s.MetricsToken,
	})
	if s.NoAuth {
		return api.LocalOnly(handler, s.Domain, hostname.Of(s.Listen))
	}
	return handler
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

func (s *server) stop(p *node.Node) (err error) {
	var left, terminated int
	if s.TerminateOnStop {
		terminated, err = p.Close()
	} else {
		left, terminated, err = p.Leave()
	}
	s.report.stopped(left, terminated)
	return err
}
