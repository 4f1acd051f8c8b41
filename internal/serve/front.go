package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/api/e2b"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/dashboard"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/network"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/console"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/paced"
)

// idleTimeout closes a connection that has no request. It is longer than the SDKs' and load balancers' own.
const idleTimeout = 2 * time.Minute

// server is the front that callers reach, whether one node or a fleet is behind it.
type server struct {
	Options
	out    *console.Console
	report reporter
	// keys is nil with NoAuth, and tls for plain HTTP.
	keys      *auth.Keys
	tls       *tls.Config
	tokens    *token.Issuer
	roles     *roles
	alarms    *notifier
	listener  net.Listener
	dashboard *dashboard.Dashboard
	// node is nil in a gateway.
	node *node.Node
}

// parts are what is behind the front.
type parts struct {
	backend control.Backend
	catalog *catalog.Catalog
	logs    logs.Archive
	monitor *monitor.Monitor
	network *network.Network
	metrics http.Handler
	health  func() error
	// aroundEndpoints serves the MicroVMs' host names.
	aroundEndpoints func(http.Handler) http.Handler

	// adopted is for one node, and the rest are for a fleet.
	adopted        []*engine.Handle
	findPreview    func(linkID string) (*engine.Handle, error)
	pin            func(key func(*http.Request) string, next http.Handler) http.Handler
	dashboardToken string
}

func openServer(ctx context.Context, options Options) (*server, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	options.Domain, options.Network.Confined = hostname.Of(options.Domain), true
	s := &server{Options: options, out: console.New(options.Console)}
	s.report = newReporter(s.out, options.LogFormat)
	s.alarms = newNotifier(s.report.log, s.AlarmWebhook, http.DefaultTransport)
	if err := s.loadSecrets(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *server) close() {
	s.alarms.close()
	if s.listener != nil {
		s.listener.Close()
	}
	s.out.Close()
}

func (s *server) listen() (err error) {
	if s.listener, err = listen("--listen", s.Listen); err == nil {
		s.Network.APIPort = portOf(s.listener)
	}
	return err
}

func listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w\nChoose another address with %s", err, flag)
	}
	return listener, nil
}

func portOf(listener net.Listener) uint16 { return listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// useKeys takes the attributes that say where the keys are.
func (s *server) useKeys(keys *auth.Keys, where ...any) {
	s.keys = keys
	if all, err := keys.List(); err != nil {
		s.report.Warning(err.Error())
	} else if len(all) == 0 {
		s.report.log.Warn("no one can call the API until `sandpit keys create NAME` has made a key", where...)
	}
}

func (s *server) mayRead(bucket string) bool { return slices.Contains(s.ArtifactBuckets, bucket) }

func (s *server) newProxy(answered func(imageARN string, status int)) ingress.Proxy {
	return ingress.Proxy{Tokens: s.tokens, Log: s.report.log, Answered: func(vm *engine.Handle, status int, _ *http.Request) { answered(vm.Version.ARN, status) }}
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

// mountProtocols puts the API, the dashboard and E2B's protocol over one control, beside the endpoints and preview links.
func (s *server) mountProtocols(proxy ingress.Proxy, p parts) http.Handler {
	links := ingress.PreviewOptions{Proxy: proxy, Domain: s.guestDomain(), TLS: s.usesTLS(), Find: p.findPreview}
	if s.keys != nil {
		links.Keys = s.keys
	}
	previews, hosts := ingress.NewPreviews(links, p.adopted), []string{s.Domain, hostname.Of(s.Listen)}
	microVMs := control.New(control.Options{
		Backend: p.backend, Catalog: p.catalog, Tokens: s.tokens, Previews: previews, Log: s.report.log, Hosted: true, MaxLifetime: s.MaxLifetime,
		MaxSuspended: s.MaxSuspended, Keys: s.keys, CheckEgress: p.network.CheckLaunchEgress,
	})
	handler := api.NewHandler(api.Options{
		Control: microVMs, Catalog: p.catalog, Logs: p.logs, Metrics: p.metrics, MetricsToken: s.MetricsToken,
		CheckEgress: p.network.CheckEgress, Health: p.health, Region: s.Region, Keys: s.keys,
	})
	if s.NoAuth {
		handler = api.LocalOnly(handler, hosts...)
	}
	s.dashboard = dashboard.Mount(handler, dashboard.Options{
		Control: microVMs, Catalog: p.catalog, Monitor: p.monitor, Proxy: proxy, Region: s.Region, Keys: s.keys,
		Token: p.dashboardToken, Hosts: hosts, TLS: s.usesTLS(),
	})
	sdks := e2b.New(e2b.Options{
		Control: microVMs, Proxy: proxy, Region: s.Region, Domain: s.guestDomain(), TLS: s.usesTLS(), BehindTLSProxy: s.BehindTLSProxy,
		PublicPorts: s.E2BPublicPorts, Keys: s.keys, LocalHosts: hosts, Pin: p.pin,
	})
	return previews.Around(sdks.AroundHosts(p.aroundEndpoints(sdks.Around(paced.Handler(s.dashboard)))))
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
