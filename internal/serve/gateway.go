package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/gateway"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/node/network"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/textfile"
)

const (
	// minLostAfter leaves room for a few missed heartbeats.
	minLostAfter = 3 * protocol.HeartbeatInterval
	// minJoinTokenChars is too many to guess.
	minJoinTokenChars = 16
	// shutdownTimeout is how long the requests under way may hold up a gateway's stop.
	shutdownTimeout = 5 * time.Second
)

// GatewayOptions are those of `sandpit gateway`. Of the node's settings, only the network's policy applies.
type GatewayOptions struct {
	Options
	DatabaseURL string
	Bucket      bucket.Options
	// FleetListen is for workers and other gateways, which reach it at Advertise.
	FleetListen, Advertise string
	// CACert, CAKey and JoinTokenFile are files.
	CACert, CAKey, JoinTokenFile string
	// WorkerAccounts and BuilderAccounts are NAMESPACE/NAME.
	WorkerAccounts, BuilderAccounts []string
	LostAfter                       time.Duration
	LogBudgetMiB                    int64
	// HealthListen is for probes, unless it is empty.
	HealthListen string
	// StopWait is how long it serves on after being told to stop, so that a load balancer can take it out first.
	StopWait time.Duration
}

func (o GatewayOptions) check() error {
	for _, account := range slices.Concat(o.WorkerAccounts, o.BuilderAccounts) {
		if namespace, name, _ := strings.Cut(account, "/"); namespace == "" || name == "" {
			return fmt.Errorf("%q names no service account: give --worker-account and --builder-account as NAMESPACE/NAME", account)
		}
	}
	switch {
	case o.DatabaseURL == "":
		return errors.New("a gateway needs a database\nSet SANDPIT_DATABASE_URL, such as postgres://sandpit:PASSWORD@db.example.com/sandpit")
	case o.Bucket.URL == "":
		return errors.New("a gateway needs a bucket for images and snapshots\nGive --bucket, such as s3://my-sandpit")
	case o.CACert == "" || o.CAKey == "":
		return errors.New("a gateway needs the CA by which it and its workers know each other\nGive --fleet-ca-cert and --fleet-ca-key")
	case (o.JoinTokenFile == "") == (len(o.WorkerAccounts) == 0):
		return errors.New("say how workers join: give either --worker-account, on Kubernetes, or --join-token-file")
	case len(o.BuilderAccounts) > 0 && len(o.WorkerAccounts) == 0:
		return errors.New("--builder-account goes with --worker-account: give both")
	case o.LostAfter < minLostAfter:
		return fmt.Errorf("--lost-after %s: give at least %s", o.LostAfter, minLostAfter)
	case o.LogBudgetMiB < 1:
		return fmt.Errorf("--log-size %d: give a number of MiB, such as 4096", o.LogBudgetMiB)
	}
	return nil
}

// RunGateway serves a fleet until ctx ends.
func RunGateway(ctx context.Context, options GatewayOptions) error {
	if err := options.check(); err != nil {
		return err
	}
	s, err := openServer(ctx, options.Options)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.listen(); err != nil {
		return err
	}
	fleetListener, err := listen("--fleet-listen", options.FleetListen)
	if err != nil {
		return err
	}
	defer fleetListener.Close()
	settings, err := s.gatewaySettings(options, fleetListener)
	if err != nil {
		return err
	}
	defer os.RemoveAll(settings.ScratchDir)
	g, err := gateway.Open(ctx, settings)
	if err != nil {
		return err
	}
	defer g.Close()

	if s.tokens.SetKey(g.TokenKey); !s.NoAuth {
		s.useKeys(g.Keys, "with", "SANDPIT_DATABASE_URL")
	}
	defer s.auditKeys(ctx)()
	proxy := s.newProxy(g.Events.Answered)
	front := g.Around(s.mountProtocols(proxy, parts{
		backend: g, catalog: g.Catalog, logs: g.Logs, monitor: g.Monitor, network: &network.Network{Policy: s.Network}, metrics: g.Metrics(), health: g.Health,
		aroundEndpoints: func(next http.Handler) http.Handler { return proxy.AroundRemote(s.Domain, g.AtHost, next) }, findPreview: g.WithPreview, pin: g.Pin,
		dashboardToken: g.TokenKey.Fingerprint([]byte("dashboard")),
	}))
	g.Serve(fleetListener, front)
	// It stays ready while the database is down, since running guests are still reached through it.
	stopProbes, err := serveProbes(options.HealthListen, ctx.Err)
	if err != nil {
		return err
	}
	defer stopProbes()
	s.report.log.Info("workers may join", "address", settings.Advertise)
	return s.serveThenFinish(ctx, newWebServer(front), options.StopWait)
}

func (s *server) serveThenFinish(ctx context.Context, web *http.Server, stopWait time.Duration) error {
	defer web.Close()
	if err := s.serve(ctx, web, s.listener); err != nil {
		return err
	}
	web.SetKeepAlivesEnabled(false) // so that clients connect again, to another gateway
	time.Sleep(stopWait)
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = web.Shutdown(finishing) // the rest are cut
	s.report.log.Info("stopped")
	return nil
}

func (s *server) gatewaySettings(options GatewayOptions, listener net.Listener) (settings gateway.Options, err error) {
	settings = gateway.Options{
		DatabaseURL: options.DatabaseURL, Bucket: options.Bucket, Accounts: options.WorkerAccounts, LostAfter: options.LostAfter, LogBudgetBytes: options.LogBudgetMiB << 20,
		BuilderAccounts: options.BuilderAccounts, Domain: s.Domain, MayRead: s.mayRead, Role: s.roles.source, Alarmed: s.alarms.alarmed, Log: s.report.log,
	}
	if settings.Advertise, err = advertised(options.Advertise, listener); err != nil {
		return settings, err
	}
	if settings.Authority, err = identity.LoadAuthority(options.CACert, options.CAKey); err != nil {
		return settings, err
	}
	if options.JoinTokenFile != "" {
		settings.JoinToken, err = readJoinToken(options.JoinTokenFile)
	} else {
		settings.Cluster, err = kubernetes.InCluster()
	}
	if err != nil {
		return settings, err
	}
	runsc, err := helpers.Find(helpers.Runsc)
	if err != nil {
		return settings, err
	}
	settings.Programs = []string{runsc}
	home, err := state.Open()
	if err == nil {
		settings.ScratchDir, err = os.MkdirTemp(string(home), "gateway-")
	}
	return settings, err
}

func readJoinToken(path string) (string, error) {
	text, err := os.ReadFile(path)
	token := strings.TrimSpace(string(textfile.Decode(text)))
	if err == nil && len(token) < minJoinTokenChars {
		err = fmt.Errorf("it has fewer than %d characters", minJoinTokenChars)
	}
	if err != nil {
		return "", fmt.Errorf("--join-token-file %s: %w\nMake one with `openssl rand -hex 32`, and give every worker a copy", path, err)
	}
	return token, nil
}

// advertised returns the address at which others reach a listener.
func advertised(given string, listener net.Listener) (string, error) {
	address := cmp.Or(given, listener.Addr().String())
	if host, _, err := net.SplitHostPort(address); err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("others cannot connect to %q\nGive --advertise, with this machine's own address and the port, such as 10.0.0.5:%d", address, portOf(listener))
	}
	return address, nil
}
