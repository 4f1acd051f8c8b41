//go:build linux

// Package agent is the guest's init. It starts the app, reaps orphans, records the
// app's output and exit code, and serves package guest's protocol.
//
// It runs in images that hold nothing else, so it must link statically even
// with cgo on. That is why it uses raw sockets and not package net.
package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	maxRequestBytes = 4 << 20
	// lingerTime is how long the app's last replies may take to reach the host.
	lingerTime = 2 * time.Second
)

var errNotInit = errors.New("this program is the init of a guest, and only sandpit should start it")

type agent struct {
	output   *output
	children *children
	relays   atomic.Int64
	dialled  sync.Map // from each open *socket to the app, to the host's connection
	sessions sync.Map // the set of the host's connections for commands and files
	commands commands
	// lastingConnections is set by [Beside].
	lastingConnections bool
	// metadata is nil in a guest that has a gateway.
	metadata chan relay.Conn

	starting sync.Mutex
	// started is closed once app, appSettings and appOwner are set.
	started     chan struct{}
	app         *child
	appSettings guest.App
	appOwner    tree.Owner
	launch      launchState
	// appExited is closed once the app has ended, and every other process has been killed.
	appExited chan struct{}
}

func newAgent() *agent {
	return &agent{children: newChildren(), started: make(chan struct{}), appExited: make(chan struct{}), launch: launchState{changed: make(chan struct{}, 1)}}
}

// Run serves the host until the app has exited. The only argument is the host's
// IPv4 address. With none, the host is at the other end of stdin and stdout.
func Run(args []string) error {
	if os.Getpid() != 1 || len(args) > 1 {
		return errNotInit
	}
	if err := protectSelf(); err != nil {
		return err
	}
	a := newAgent()
	if len(args) == 0 {
		return a.serveStdio()
	}
	return a.serveNetwork(args[0])
}

// supervise returns when the app's exit has been reported, or serving the host has failed.
func (a *agent) supervise(failed <-chan error) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)

	select {
	case <-a.started:
	case err := <-failed:
		return err
	}
	for running := a.app.ended; !bounded.IsClosed(a.appExited) || a.launch.outlivesApp(); {
		select {
		case <-running:
			running = nil
			_ = unix.Kill(-1, unix.SIGKILL) // fails when nothing else is left
			a.output.flush()
			close(a.appExited)
		case <-a.launch.changed:
		case s := <-signals:
			a.children.signal(a.app, s.(unix.Signal)) // as in a container, where `kill 1` means the app
		case err := <-failed:
			return err
		}
	}
	a.finish(a.app.code)
	return nil
}

// finish reports the exit only when what the app sent last has been delivered,
// because the host then tears the guest down.
func (a *agent) finish(code int) {
	for deadline := time.Now().Add(lingerTime); a.relays.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
	a.output.finish(code)
}

func (a *agent) handle(host relay.Conn) {
	defer host.Close()
	reader := bufio.NewReader(host)
	var request guest.Request
	if guest.ReadMessage(reader, maxRequestBytes, &request) != nil {
		return
	}

	var reply guest.Reply
	var err error
	switch request.Op {
	case guest.OpStart:
		a.relays.Add(1) // an app that exits at once must not cut off this reply
		defer a.relays.Add(-1)
		err = a.start(request)
	case guest.OpDial:
		if err = a.dial(host, request.Port); err == nil {
			return
		}
		reply.Refused = errors.Is(err, unix.ECONNREFUSED)
	case guest.OpLaunch:
		err = a.applyLaunch(request.Launch)
	case guest.OpShell, guest.OpShellAs:
		if err = a.shell(host, reader, request.Shell); err == nil {
			return
		}
	case guest.OpCommands, guest.OpFiles, guest.OpFileCall, guest.OpUserFiles:
		if err = a.session(host, reader, request); err == nil {
			return
		}
	case guest.OpMetadata:
		a.passMetadata(host, reader)
		return
	case guest.OpActivity:
		reply.Activity = activity()
		reply.Activity.Work += a.output.printed.Load()
	case guest.OpHangUp:
		for app, caller := range a.dialled.Range {
			if caller, ok := caller.(*socket); ok {
				caller.abort()
			}
			app.(*socket).abort()
		}
		for host := range a.sessions.Range {
			if host, ok := host.(*socket); ok {
				host.abort()
			}
		}
	case guest.OpFlush:
		a.output.flush()
	default:
		err = fmt.Errorf("unknown operation %q", request.Op)
	}
	respond(host, reader, reply, err)
}

// respond sends a final reply, with err if that is not nil.
func respond(host io.Writer, reader *bufio.Reader, reply guest.Reply, err error) {
	if err != nil {
		reply.Error = err.Error()
	}
	if guest.WriteMessage(host, reply) == nil {
		_, _ = reader.ReadByte() // the host hangs up when it has the reply
	}
}

func (a *agent) start(request guest.Request) error {
	a.starting.Lock()
	defer a.starting.Unlock()
	if a.app != nil || request.App == nil {
		return errors.New("a guest starts exactly one app")
	}
	if err := prepareRoot(request.Files, request.App.Volumes); err != nil {
		return err
	}
	if err := trustCA(request.App); err != nil {
		return err
	}
	app, err := a.startApp(*request.App)
	if err != nil {
		return err
	}
	a.app, a.appSettings = app, *request.App
	close(a.started)
	return nil
}

// session serves a connection for commands or files, until the host hangs up.
func (a *agent) session(host relay.Conn, input *bufio.Reader, request guest.Request) error {
	if !bounded.IsClosed(a.started) {
		return errNotStarted
	}
	a.sessions.Store(host, nil)
	defer a.sessions.Delete(host)
	switch {
	case guest.WriteMessage(host, guest.Reply{}) != nil:
	case request.Op != guest.OpCommands:
		a.transfer(host, input, request)
	default:
		a.serveCommands(host, input)
	}
	return nil
}

// isOwnPort reports whether a port is reserved for the init. The endpoint may not reach those.
func isOwnPort(port uint16) bool { return port == guest.Port || port == guest.MetadataPort }

// dial makes the last hop, so that the app sees 127.0.0.1 as it does on AWS.
func (a *agent) dial(host relay.Conn, port uint16) error {
	a.relays.Add(1)
	defer a.relays.Add(-1)
	if isOwnPort(port) {
		return unix.ECONNREFUSED
	}
	app, err := dialLoopback(port)
	if err != nil {
		return err
	}
	defer app.Close()
	a.dialled.Store(app, host)
	defer a.dialled.Delete(app)
	if guest.WriteMessage(host, guest.Reply{}) == nil {
		relay.Join(host, app)
	}
	return nil
}
