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

const instructions = `These tools act in one isolated Linux machine, and never on the user's computer.
It starts at the first call, keeps its files and processes between calls, and is destroyed when the session ends.
Take a checkpoint before a risky step, and roll back if it goes wrong.`

type Options struct {
	Version string
	In      io.Reader
	Out     io.Writer
	// Launch returns a running MicroVM. No two calls overlap.
	Launch func(context.Context) (*client.MicroVM, error)
	// Warn is called for errors that no tool call can return.
	Warn func(error)
}

// Serve answers one client until it goes away or ctx ends, and then terminates all that it has launched.
func Serve(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m := newMachine(ctx, options)
	server := sdk.NewServer(&sdk.Implementation{Name: "sandpit", Version: options.Version}, &sdk.ServerOptions{Instructions: instructions})
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true}
	add(server, m, m.exec, &sdk.Tool{Name: "exec", Description: execDescription})
	add(server, m, m.readFile, &sdk.Tool{Name: "read_file", Annotations: readOnly,
		Description: "Read a file, or a part of a long one. What is not UTF-8 text comes as base64."})
	add(server, m, m.writeFile, &sdk.Tool{Name: "write_file",
		Description: "Create or replace a file of up to 32 MiB, and any folders above it. A link at the path is replaced, not followed."})
	add(server, m, m.listFiles, &sdk.Tool{Name: "list_files", Annotations: readOnly,
		Description: "List what a folder holds, by name, without going into the folders below."})
	add(server, m, m.checkpoint, &sdk.Tool{Name: "checkpoint",
		Description: "Keep the machine's files, memory and running processes as they are now, to roll back to."})
	add(server, m, m.rollback, &sdk.Tool{Name: "rollback",
		Description: "Put the machine back as it was at a checkpoint, discarding all since. Every checkpoint stays usable."})
	add(server, m, m.reset, &sdk.Tool{Name: "reset",
		Description: "Discard the machine, so that the next call starts a fresh one. Checkpoints stay usable."})

	err := server.Run(ctx, &sdk.IOTransport{Reader: watchedInput{options.In, cancel}, Writer: nopWriteCloser{options.Out}, MaxLineLength: maxMessageBytes})
	if ctx.Err() != nil {
		err = nil // both are ways for a session to end
	}
	cancel()
	return errors.Join(err, m.close())
}

// add registers a tool whose calls end with the session.
func add[In, Out any](server *sdk.Server, m *machine, run func(context.Context, In) (Out, error), tool *sdk.Tool) {
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(m.session, cancel)()
		out, err := run(ctx, in)
		return nil, out, err
	})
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
