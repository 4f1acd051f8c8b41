//go:build linux

package fleet

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/util/console"
)

// planVariable holds the JSON of a plan.
const planVariable = "SANDPIT_TEST_STAND_IN"

// plan is what a stand-in runs.
type plan struct {
	Listen            string
	TerminateOnStop   bool
	Gateways, Workers []planned
}

type planned struct {
	Home, Listen string
	Args, Env    []string
}

// A stand-in is this program again, which a test takes for `sandpit serve`. It prints what its members print.
// They die with it, and their guests run on.
func init() {
	if encoded := os.Getenv(planVariable); encoded != "" {
		var p plan
		err := errors.Join(os.Unsetenv(planVariable), json.Unmarshal([]byte(encoded), &p))
		if err == nil {
			err = p.run()
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "the fleet in place of serve:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func (p plan) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", p.Listen)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	gateways, err := startAll(ctx, p.Gateways, fail)
	var workers []*child
	if err == nil {
		workers, err = startAll(ctx, p.Workers, fail)
	}
	if err == nil {
		go balance(listener, p.Gateways)
		fmt.Fprint(os.Stderr, strings.ReplaceAll(gateways[0].greeting, p.Gateways[0].Listen, listener.Addr().String()))
		<-ctx.Done()
	}
	listener.Close()

	// Gateways stop first, so that they can cancel their builds. Workers are killed, since a drain would move their guests.
	for _, c := range gateways {
		_ = c.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	}
	for _, c := range gateways {
		err = errors.Join(err, <-c.ended)
	}
	for i, c := range workers {
		_ = c.cmd.Process.Kill()
		if ended := <-c.ended; c.cmd.ProcessState.ExitCode() > 0 {
			err = errors.Join(err, ended)
		}
		if p.TerminateOnStop {
			err = errors.Join(err, endGuests(p.Workers[i].Home))
		}
	}
	return err
}

type child struct {
	cmd *exec.Cmd
	// greeting has the lines that say that it is ready, and where. It is set before ready is closed.
	greeting string
	ready    chan struct{}
	ended    chan error
}

// startAll returns once all are ready. It must be called on the first thread, with whose end they are killed.
func startAll(ctx context.Context, members []planned, onExit func()) (started []*child, _ error) {
	for _, m := range members {
		c := &child{cmd: exec.Command(m.Args[0], m.Args[1:]...), ready: make(chan struct{}), ended: make(chan error, 1)}
		c.cmd.Env, c.cmd.SysProcAttr = slices.Concat(os.Environ(), m.Env), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		c.cmd.Stdout = os.Stdout // so that whoever waits for the stand-in's output to end waits for them too
		output, err := c.cmd.StderrPipe()
		if err == nil {
			err = c.cmd.Start()
		}
		if err != nil {
			return started, err
		}
		started = append(started, c)
		go func() {
			c.passOn(output)
			c.ended <- c.cmd.Wait()
			onExit()
		}()
	}
	for _, c := range started {
		select {
		case <-c.ready:
		case <-ctx.Done():
			return started, errors.New("it stopped before it was ready")
		}
	}
	return started, nil
}

// passOn holds back the greeting, since the fleet is not ready until all its members are.
func (c *child) passOn(output io.Reader) {
	for lines, wasReady := bufio.NewReader(output), false; ; {
		line, err := lines.ReadString('\n')
		switch {
		case err != nil:
			return
		case !wasReady && isReady(line):
			c.greeting, wasReady = c.greeting+line, true
			close(c.ready)
		case !wasReady && (strings.HasPrefix(line, "Endpoint ") || strings.HasPrefix(line, "Dashboard ")):
			c.greeting += line
		case line != console.ReadyLine+"\n":
			fmt.Fprint(os.Stderr, line)
		}
	}
}

// balance deals out connections to the gateways in turn.
func balance(listener net.Listener, gateways []planned) {
	for turn := 0; ; turn++ {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go relay(client, gateways[turn%len(gateways)].Listen)
	}
}

func relay(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	sent := make(chan struct{})
	go func() {
		pour(server, client)
		close(sent)
	}()
	pour(client, server)
	<-sent
}

// pour passes on the end of a stream as an end, and a failure as a reset.
func pour(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		_ = to.(*net.TCPConn).SetLinger(0)
		to.Close()
	}
	_ = to.(*net.TCPConn).CloseWrite() // it may have been closed
}
