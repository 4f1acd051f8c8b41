package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/cli/mcp"
)

const (
	// mcpIdle is how long the MicroVM may be idle before it is suspended, as when its agent is quiet or was killed.
	mcpIdle = 10 * time.Minute
	// holdEngineFlag is the hidden flag with which mcp starts its engine in a child process.
	holdEngineFlag = "hold-engine"
)

type mcpOptions struct {
	sandbox, image string
	lifetime       time.Duration
	holdEngine     bool
	target         targetFlags
	engine         engineFlags
	roles          roleFlags
}

func newMCP(a *app) *cobra.Command {
	var options mcpOptions
	cmd := &cobra.Command{
		Use:   "mcp --sandbox NAME",
		Short: "Give an agent a MicroVM, as an MCP server on stdio",
		Long: `Mcp serves tools that run commands, read and write files, checkpoint and roll
back. It launches a MicroVM at the first call, and terminates it when the client
goes away.

It uses the running "sandpit dev" that serves the sandbox, or the server at
--endpoint. With --local, it starts an engine of its own if no dev is running.`,
		Example: `  sandpit mcp --local --config /srv/app/serverless.yml --sandbox agent
  sandpit mcp --endpoint https://sandpit.example.com --image warmed-up`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.mcp(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name`")
	flags.StringVar(&options.image, "image", "", "an image's `name`, instead of a sandbox")
	flags.DurationVar(&options.lifetime, "max-duration", 0, "terminate the MicroVM, and each checkpoint, after this `time` (default: the longest allowed)")
	flags.BoolVar(&options.holdEngine, holdEngineFlag, false, "")
	flags.Lookup(holdEngineFlag).Hidden = true
	options.engine.register(flags)
	options.roles.register(cmd)
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	return cmd
}

func (a *app) mcp(ctx context.Context, options mcpOptions) error {
	if options.target.aws {
		return client.ErrUnsupported
	}
	if err := (runOptions{lifetime: options.lifetime}).check(); err != nil {
		return err
	}
	about, err := a.sandboxOrImage(options.sandbox, options.image)
	if err != nil {
		return err
	}
	if options.holdEngine {
		return mcp.HoldEngine(ctx, a.In, a.Out, func(ctx context.Context) (string, io.Closer, error) {
			own, err := a.startOneOff(ctx, about, options.engine, options.roles)
			if err != nil {
				return "", nil, errors.New(explain(err))
			}
			return own.Endpoint, own, nil
		})
	}

	launcher := &mcpLauncher{app: a, options: options, about: about}
	err = mcp.Serve(ctx, mcp.Options{
		Version: version(), In: a.In, Out: a.Out, Launch: launcher.launch,
		Warn: func(err error) { a.note("Warning: %s", explain(err)) },
	})
	if launcher.own != nil {
		return launcher.own.Close() // which ends whatever Serve could not
	}
	return err
}

// mcpLauncher looks for an engine only when a MicroVM is needed, so that the handshake waits for nothing.
type mcpLauncher struct {
	*app
	options mcpOptions
	about   subject
	own     *mcp.Engine
}

func (l *mcpLauncher) launch(ctx context.Context) (*client.MicroVM, error) {
	t, err := l.locate(ctx)
	if err != nil {
		return nil, errors.New(explain(err))
	}
	launch, err := runOptions{image: l.options.image, idle: mcpIdle, lifetime: l.options.lifetime}.launch(ctx, t)
	if err != nil {
		return nil, err
	}
	vm, err := t.clients[0].Launch(ctx, launch)
	if err != nil {
		return nil, errors.New(explain(err))
	}
	l.note("Launched %s", vm.ID)
	l.warnOfOtherImage(l.options.image, vm)
	return vm, nil
}

func (l *mcpLauncher) locate(ctx context.Context) (*target, error) {
	if l.own == nil {
		where := l.options.target
		where.local = true // never AWS
		t, err := l.app.locate(ctx, where, l.about)
		switch {
		case !errors.Is(err, errNoDev):
			l.warnOfIgnoredFlags(l.options.engine, l.options.roles)
			return t, err
		case l.about.sandbox == nil:
			return nil, fmt.Errorf("%w, or name a server with --endpoint", err)
		case !l.options.target.local:
			return nil, fmt.Errorf("%w, or give `sandpit mcp` --local", err)
		}
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		cmd := exec.Command(self, slices.Concat(os.Args[1:], []string{"--" + holdEngineFlag})...)
		cmd.Stderr = l.Err
		if l.own, err = mcp.StartEngine(ctx, cmd); err != nil {
			return nil, err
		}
	}
	return localTarget(l.about, l.own.Endpoint)
}
