package mcp

import (
	"context"
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func (m *machine) addTools(server *sdk.Server) {
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true}
	add(server, m, m.exec, &sdk.Tool{Name: "exec", Description: execDescription})
	add(server, m, m.readFile, &sdk.Tool{Name: "read_file", Annotations: readOnly,
		Description: "Read a file, or a part of a long one. What is not UTF-8 text comes as base64. To see a picture, use view_image."})
	add(server, m, m.writeFile, &sdk.Tool{Name: "write_file",
		Description: "Create or replace a file of up to 32 MiB, and any folders above it. A link at the path is replaced, not followed."})
	add(server, m, m.listFiles, &sdk.Tool{Name: "list_files", Annotations: readOnly,
		Description: "List what a folder holds, by name, without going into the folders below."})
	if !m.options.OnAWS {
		add(server, m, m.preview, &sdk.Tool{Name: "preview_url", Description: previewDescription})
	}
	view := &sdk.Tool{Name: "view_image", Annotations: readOnly, Description: "Look at a picture, such as a chart or a screenshot, in PNG, JPEG, GIF or WebP."}
	sdk.AddTool(server, view, func(ctx context.Context, _ *sdk.CallToolRequest, in viewInput) (*sdk.CallToolResult, any, error) {
		result, err := inSession(ctx, m, m.viewImage, in)
		return result, nil, err
	})
	if dir := m.options.Dir; dir != "" {
		add(server, m, m.copyIn, &sdk.Tool{Name: "copy_in", Description: fmt.Sprintf(copyInDescription, dir)})
		add(server, m, m.copyOut, &sdk.Tool{Name: "copy_out", Description: fmt.Sprintf(copyOutDescription, dir)})
	}
	// These replace the MicroVM. A name cannot move to another, so all later work would be lost with the session.
	switch {
	case m.options.Name != "":
	case m.options.OnAWS:
		add(server, m, m.resetWithoutCheckpoints, &sdk.Tool{Name: "reset", Description: "Discard the machine, so that the next call starts a fresh one."})
	default:
		add(server, m, m.checkpoint, &sdk.Tool{Name: "checkpoint",
			Description: "Keep the machine's files, memory and running processes as they are now, to roll back to."})
		add(server, m, m.rollback, &sdk.Tool{Name: "rollback",
			Description: "Put the machine back as it was at a checkpoint, discarding all since. Every checkpoint stays usable, but no preview URL."})
		add(server, m, m.reset, &sdk.Tool{Name: "reset",
			Description: "Discard the machine, so that the next call starts a fresh one. Checkpoints stay usable."})
	}
}

// add registers a tool with structured output.
func add[In, Out any](server *sdk.Server, m *machine, run func(context.Context, In) (Out, error), tool *sdk.Tool) {
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := inSession(ctx, m, run, in)
		return nil, out, err
	})
}

// inSession makes a call that ends with the session.
func inSession[In, Out any](ctx context.Context, m *machine, run func(context.Context, In) (Out, error), in In) (Out, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.session, cancel)()
	return run(ctx, in)
}
