package docker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/mux"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
)

const (
	initTimeout = 30 * time.Second
	// maxRecordBytes is the longest line, with its kind and its newline.
	maxRecordBytes = guest.MaxLineBytes + 2
)

// Guest implements [runtime.Pausable].
type Guest struct {
	initclient.Client
	engine    *client.Client
	container string
	link      *link
	session   *mux.Session
	// output is not read before Activate, which holds back an app that prints much.
	output *mux.Stream

	// used is set by the first of Activate and Stop, which then starts follow.
	used     atomic.Bool
	paused   atomic.Bool
	stopped  atomic.Bool
	stopOnce sync.Once
	done     chan struct{}
	exit     runtime.Exit
}

func newGuest(engine *client.Client, container string, link *link) (*Guest, error) {
	g := &Guest{engine: engine, container: container, link: link, session: mux.Connect(link), done: make(chan struct{})}
	g.Connect = func(context.Context) (initclient.Conn, error) {
		stream, err := g.session.Open()
		return conn{stream}, err
	}
	var err error
	if g.output, err = g.session.Open(); err != nil { // the init uses the first stream for output
		return nil, g.initFailure(err)
	}
	return g, nil
}

func (g *Guest) startApp(ctx context.Context, app guest.App) error {
	ctx, cancel := context.WithTimeout(ctx, initTimeout)
	defer cancel()
	app.Env = append([]string{metadataVariable}, app.Env...)
	err := g.Start(ctx, app, nil) // Docker provides the files in /etc
	if _, isStartError := errors.AsType[*runtime.StartError](err); err == nil || isStartError {
		return err
	}
	return g.initFailure(err)
}

func (g *Guest) initFailure(err error) error {
	if stderr := g.link.stderr.String(); stderr != "" {
		return fmt.Errorf("the guest's init failed: %s", stderr)
	}
	return fmt.Errorf("the guest's init did not answer: %w", err)
}

func (g *Guest) Activate(_ context.Context, attachment runtime.Attachment) error {
	if g.used.Swap(true) {
		return errors.New("the guest is already in use")
	}
	go g.follow(attachment.Print)
	go g.serveMetadata(attachment.Metadata)
	return nil
}

// follow passes on the output, and ends the guest when there is no more.
func (g *Guest) follow(print func(runtime.Line)) {
	defer close(g.done)
	code, err := g.readOutput(print)
	g.session.Close()
	if err != nil {
		err = g.explainEnd(err)
	}
	g.exit = runtime.Exit{Code: code, Err: err}
}

func (g *Guest) readOutput(print func(runtime.Line)) (exitCode int, err error) {
	records := bufio.NewReaderSize(g.output, maxRecordBytes)
	for {
		line, err := records.ReadSlice('\n')
		if err != nil {
			return 0, err
		}
		record := guest.ParseRecord(line)
		if record.Kind == guest.Exit {
			return strconv.Atoi(string(record.Text))
		}
		if print != nil {
			print(initclient.Line(record))
		}
	}
}

// explainEnd is for a guest that ended with no exit code.
func (g *Guest) explainEnd(err error) error {
	switch {
	case g.stopped.Load():
		return errors.New("the guest was stopped")
	case g.link.stderr.String() != "":
		return g.initFailure(err)
	case errors.Is(err, mux.ErrLinkClosed):
		return errors.New("the container was killed: it ran out of memory, or it or the Docker engine was stopped")
	default:
		return fmt.Errorf("lost the link to the container: %w", err)
	}
}

func (g *Guest) Done() <-chan struct{} { return g.done }

func (g *Guest) Exit() runtime.Exit { return g.exit }

func (g *Guest) Pause(ctx context.Context) error {
	_ = g.Flush(ctx) // otherwise those lines wait for Unpause
	if _, err := g.engine.ContainerPause(ctx, g.container, client.ContainerPauseOptions{}); err != nil {
		return fmt.Errorf("pausing the container: %w", err)
	}
	g.paused.Store(true)
	g.session.CloseStreams(g.output)
	return nil
}

func (g *Guest) Unpause(ctx context.Context) error {
	if _, err := g.engine.ContainerUnpause(ctx, g.container, client.ContainerUnpauseOptions{}); err != nil {
		return fmt.Errorf("resuming the container: %w", err)
	}
	g.paused.Store(false)
	return nil
}

func (g *Guest) Stop() {
	g.stopOnce.Do(func() {
		if !g.used.Swap(true) {
			go g.follow(nil)
		} else if !g.paused.Load() {
			_ = g.Flush(context.Background()) // at worst a line is lost
		}
		g.stopped.Store(true)
		_ = removeDetached(g.engine, g.container) // Runtime.Close and Clear try again
		g.session.Close()
		<-g.done
	})
}
