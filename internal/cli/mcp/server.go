// Package mcp gives an agent one MicroVM, through the Model Context Protocol.
package mcp

import (
	"context"
	"errors"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/client"
)

// maxMessageBytes is well beyond maxWriteBytes in base64, since a longer message ends the session.
const maxMessageBytes = 128 << 20

type Options struct {
	Version string
	In      io.Reader
	Out     io.Writer
	// Launch returns a running MicroVM. No two calls overlap.
	Launch func(context.Context) (*client.MicroVM, error)
	// Name is set if Launch returns the MicroVM of that name, which is never terminated.
	Name string
	// User runs the commands, and owns what is written. It is empty for the app's.
	User string
	// Dir is the absolute path, with no link in it, of the only directory that is copied from and to. It is empty for none.
	Dir string
	// OnAWS leaves out checkpoints and preview links, which AWS does not have.
	OnAWS bool
	// Warn is called for errors that no tool call can return.
	Warn func(error)
}

func (o Options) instructions() string {
	where := "These tools act in one isolated Linux machine, and never on the user's computer."
	if o.Dir != "" {
		where = "These tools act in one isolated Linux machine. Only copy_in and copy_out touch the user's computer."
	}
	if o.Name != "" {
		return where + `
It keeps its files and processes between calls and after the session, and may hold earlier work. No change to it can be rolled back.`
	}
	where += `
It starts at the first call, keeps its files and processes between calls, and is destroyed when the session ends.`
	if o.OnAWS {
		return where
	}
	return where + `
Take a checkpoint before a risky step, and roll back if it goes wrong.`
}

// Serve answers one client until it goes away or ctx ends, and then terminates all that it has launched without a name.
func Serve(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m := newMachine(ctx, options)
	server := sdk.NewServer(&sdk.Implementation{Name: "sandpit", Version: options.Version}, &sdk.ServerOptions{Instructions: options.instructions()})
	server.AddReceivingMiddleware(listPortably, acceptEnvObject)
	m.addTools(server)
	err := server.Run(ctx, &sdk.IOTransport{Reader: watchedInput{options.In, cancel}, Writer: nopWriteCloser{options.Out}, MaxLineLength: maxMessageBytes})
	if ctx.Err() != nil {
		err = nil // both are ways for a session to end
	}
	cancel()
	return errors.Join(err, m.close())
}

// watchedInput calls ended as soon as the client closes its end, so that calls in progress are cancelled.
type watchedInput struct {
	io.Reader
	ended func()
}

func (w watchedInput) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil {
		w.ended()
	}
	return n, err
}

func (watchedInput) Close() error { return nil }

type nopWriteCloser struct{ io.Writer }

func (nopWriteCloser) Close() error { return nil }
