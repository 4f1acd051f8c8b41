// Package dev is `sandpit dev`: it builds the
// sandboxes of one serverless.yml, serves them behind the API, and builds them
// again when they change.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/api/e2b"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/dashboard"
	"github.com/sandpit/sandpit/internal/dev/role"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/kept"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/console"
)

// DefaultPort is the API's.
const DefaultPort = 9100

type Options struct {
	node.Settings
	Config config.Options
	// Sandbox is empty to serve them all.
	Sandbox string
	// Port is zero for any free one.
	Port uint16
	// Rebuild makes the first build use no snapshot or cached step.
	Rebuild bool
	// E2BPublicPorts lets anyone on this machine reach the ports of a sandbox that E2B's SDKs have made.
	E2BPublicPorts bool
	// Roles says whose credentials the guests get.
	Roles role.Mode
	// Console takes what the user is told.
	Console io.Writer
	// OneOff is for a command that needs an engine for a moment. It reports only
	// builds, watches nothing, and is not found by other commands.
	OneOff bool
	// Workspace is the name of a MicroVM that a one-off engine is to find, or to keep. Without it, such an engine keeps nothing.
	Workspace string
}

// Server is a running node with its API.
type Server struct {
	// Endpoint is the API's URL.
	Endpoint string

	options   Options
	report    *reporter
	web       *http.Server
	listener  net.Listener
	ports     *ingress.Ports
	node      *node.Node
	account   *guestAccount
	sandboxes *sandboxes
	watcher   watcher
	drafts    drafts
	history   history
	// observed are the images that the monitor has been given settings for.
	observed []string
}

// Start returns once every sandbox can be launched.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := newServer(options)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.account.roles.Await(ctx)
	return s, nil
}

// Close suspends the MicroVMs that are kept, and terminates the rest.
func (s *Server) Close() error {
	defer s.report.console.Close()
	_, err := s.stop()
	return err
}

// Run serves until ctx ends, and rebuilds on every edit meanwhile.
func Run(ctx context.Context, options Options) error {
	s := newServer(options)
	defer s.report.console.Close()
	err := s.start(ctx)
	if err == nil {
		s.rebuildOnEdits(ctx)
	} else if ctx.Err() != nil {
		err = nil // Ctrl-C during the first build
	}
	terminated, stopErr := s.stop()
	err = errors.Join(err, stopErr)
	if err == nil {
		s.report.console.Stopped(terminated)
	}
	return err
}

func newServer(options Options) *Server {
	s := &Server{options: options, report: &reporter{console: console.New(options.Console), buildsOnly: options.OneOff}}
	s.watcher.ignore = s.isOurs
	return s
}

// start must be followed by stop, even if it fails.
func (s *Server) start(ctx context.Context) error {
	project, err := s.loadConfig()
	if err != nil {
		return err
	}
	// Taken before the build, to fail early. Callers wait in its queue meanwhile.
	if s.listener, err = listen(s.options.Port); err != nil {
		return err
	}
	s.Endpoint = "http://" + s.listener.Addr().String()
	s.options.Network.APIPort = s.listener.Addr().(*net.TCPAddr).AddrPort().Port()

	home, err := state.Open()
	if err != nil {
		return err
	}
	s.account = newGuestAccount(ctx, role.New(s.options.Roles, home.TrustEdits(), s.report), s.report, !s.options.OneOff && s.options.Roles != role.NoCredentials)
	s.account.follow(project) // before the node, whose kept MicroVMs need their credentials
	workspaces := kept.Project{Home: home, ConfigFile: project.File, Stage: project.Stage}

	tokens := token.NewIssuer()
	proxy := ingress.Proxy{Tokens: tokens, Answered: s.answered}
	s.ports = ingress.NewPorts(proxy)
	s.node, err = node.Open(ctx, node.Options{
		Settings:     s.options.Settings,
		Keep:         s.keepRequest(workspaces),
		MayRead:      func(string) bool { return true },
		Credentials:  s.account.credentials,
		SelfAPI:      api.Self,
		OpenEndpoint: s.ports.Open,
		Reporter:     s.report,
		Alarmed:      s.report.alarmed,
	})
	if err != nil {
		return err
	}
	if s.node.Place != nil {
		tokens.SetKey(s.node.TokenKey)
	}
	s.sandboxes = &sandboxes{catalog: s.node.Catalog, wasSaved: workspaces.WasSaved}
	if !s.options.OneOff {
		s.drafts = drafts{store: s.node.Temporary, bySandbox: map[string]*draft{}}
	}
	if err := s.applyFirst(ctx, project); err != nil {
		return err
	}
	s.wake(workspaces)

	previews := ingress.NewPreviews(ingress.PreviewOptions{Proxy: proxy, Domain: ingress.LocalPreviewDomain}, engine.Handles(s.node.Engine.List()))
	microVMs := control.New(control.Options{
		Backend: control.Local(s.node.Engine), Catalog: s.node.Catalog, Tokens: tokens, Previews: previews, Aliases: s.sandboxes, CheckEgress: s.node.Network.CheckLaunchEgress,
		SandboxOf: s.sandboxOf,
	})
	handler := api.LocalOnly(api.NewHandler(api.Options{
		Control: microVMs, Catalog: s.node.Catalog, Logs: s.node.Logs, Metrics: s.node.Metrics(),
		CheckEgress: s.node.Network.CheckEgress, Health: s.node.Health, Region: project.Region, DatelessPaths: true,
	}))
	var dashboardAddress string
	var e2bVariables []string
	if !s.options.OneOff {
		board := dashboard.Mount(handler, dashboard.Options{
			Control: microVMs, Catalog: s.node.Catalog, Monitor: s.node.Monitor, Proxy: proxy, Project: s.history.current, Region: project.Region,
		})
		dashboardAddress = board.Address(s.Endpoint)
		handler, e2bVariables = s.mountE2B(board, e2b.Options{Control: microVMs, Proxy: proxy, Region: project.Region})
	}
	s.web = ingress.NewServer(previews.Around(handler))
	go func() { _ = s.web.Serve(s.listener) }() // ends when it is closed
	s.report.ready(s.Endpoint, dashboardAddress, e2bVariables, s.sandboxes.list())
	return nil
}

func (s *Server) answered(vm *engine.Handle, status int, request *http.Request) {
	s.node.Monitor.Answered(vm.Version.ARN, status, 1)
	s.report.answered(vm, status, request)
}

// sandboxOf is empty for an image that is none of the project's.
func (s *Server) sandboxOf(imageARN string) string {
	for _, sandbox := range s.sandboxes.list() {
		if sandbox.imageARN == imageARN {
			return sandbox.name
		}
	}
	return ""
}

func (s *Server) stop() (terminated int, err error) {
	s.watcher.stop()
	s.drafts.keepOnly(nil)
	if s.node != nil {
		terminated, err = s.closeNode()
	}
	if s.account != nil { // after the terminate hooks, which may use the credentials
		s.account.close()
	}
	if s.web != nil {
		s.web.Close()
	}
	if s.listener != nil {
		s.listener.Close()
		s.ports.Close()
	}
	return terminated, err
}

func listen(port uint16) (net.Listener, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is already in use, perhaps by another `sandpit dev`\nChoose another with --port, or any free one with --port 0", port)
	case err != nil:
		return nil, fmt.Errorf("%w\nChoose another port with --port", err)
	}
	return listener, nil
}
