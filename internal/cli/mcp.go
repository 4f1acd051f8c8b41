package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/cli/mcp"
	"github.com/sandpit/sandpit/internal/dev"
)

const (
	// mcpIdle is how long the MicroVM may be idle before it is suspended, as when its agent is quiet or was killed.
	mcpIdle = 10 * time.Minute
	// holdEngineFlag is the hidden flag with which mcp starts its engine in a child process.
	holdEngineFlag = "hold-engine"
)

type mcpOptions struct {
	sandbox, image  string
	name, user, dir string
	lifetime        time.Duration
	holdEngine      bool
	target          targetFlags
	engine          engineFlags
	roles           roleFlags
}

func newMCP(a *app) *cobra.Command {
	var options mcpOptions
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give an agent a MicroVM, as an MCP server on stdio",
		Long: `Mcp serves tools that run commands, read and write files, show pictures, give
preview links, checkpoint and roll back. It launches a MicroVM at the first call,
and terminates it when the client goes away.

With --name, it uses the MicroVM of that name, or launches it, and never
terminates it. There are then no checkpoints.

It uses the running "sandpit dev" that serves the sandbox, or the server at
--endpoint. With --local, it starts an engine of its own if no dev is running.
With --aws, it uses the deployed sandbox, and has no checkpoints or preview links.`,
		Example: `  sandpit mcp --local --config /srv/app/serverless.yml --sandbox agent
  sandpit mcp --endpoint https://sandpit.example.com --image warmed-up
  sandpit mcp --name alice --user 1000 --dir ./exchange`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.mcp(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name` (default: the only one)")
	flags.StringVar(&options.image, "image", "", "an image's `name`, instead of a sandbox")
	flags.StringVar(&options.name, "name", "", "use the MicroVM of this `name`, or launch it, and keep it afterwards; on AWS, give an id")
	flags.StringVarP(&options.user, "user", "u", "", "the `user` that runs commands and owns what is written: a name, a uid or uid:gid (default: the app's)")
	flags.StringVar(&options.dir, "dir", "", "let the agent copy from and to this `directory`, and no other")
	flags.DurationVar(&options.lifetime, "max-duration", 0,
		"terminate the MicroVM and each checkpoint, or suspend a named one, after this `time` (default: the longest allowed)")
	flags.BoolVar(&options.holdEngine, holdEngineFlag, false, "")
	flags.Lookup(holdEngineFlag).Hidden = true
	options.engine.register(flags)
	options.roles.register(cmd)
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	return cmd
}

func (a *app) mcp(ctx context.Context, options mcpOptions) error {
	if options.target.aws && options.name != "" && !strings.HasPrefix(options.name, idPrefix) {
		return errors.New("AWS has no names; launch a MicroVM with `sandpit run --aws`, and give its whole id as --name")
	}
	if err := (runOptions{lifetime: options.lifetime}).check(); err != nil {
		return err
	}
	about, err := a.sandboxOrImage(options.sandbox, options.image)
	if err != nil && options.name != "" && options.sandbox == "" { // one that exists needs no sandbox
		about, err = a.findSubject("")
	}
	if err != nil {
		return err
	}
	dir, err := sharedDir(options.dir)
	if err != nil {
		return err
	}
	if options.holdEngine {
		return mcp.HoldEngine(ctx, a.In, a.Out, func(ctx context.Context) (string, io.Closer, error) {
			own, err := a.startMCPEngine(ctx, about, options)
			if err != nil {
				return "", nil, errors.New(explain(err))
			}
			return own.Endpoint, own, nil
		})
	}

	launcher := &mcpLauncher{app: a, options: options, about: about}
	err = mcp.Serve(ctx, mcp.Options{
		Version: version(), In: a.In, Out: a.Out, Launch: launcher.launch, Name: options.name, User: options.user, Dir: dir, OnAWS: options.target.aws,
		Warn: func(err error) { a.note("Warning: %s", explain(err)) },
	})
	if launcher.onAWS != nil {
		launcher.onAWS.close()
	}
	if launcher.own != nil {
		return launcher.own.Close() // which ends whatever Serve could not
	}
	return err
}

// startMCPEngine is startOneOff for an engine that keeps the named MicroVM, if there is one, when it stops.
func (a *app) startMCPEngine(ctx context.Context, about subject, options mcpOptions) (*dev.Server, error) {
	if options.name == "" {
		return a.startOneOff(ctx, about, options.engine, options.roles)
	}
	settings, err := options.engine.settings()
	if err != nil {
		return nil, err
	}
	return dev.Start(ctx, dev.Options{
		Settings: settings, Config: a.config, Sandbox: about.sandbox.Name, Roles: options.roles.mode(), Console: a.Err, OneOff: true, Workspace: options.name,
	})
}

// sharedDir resolves --dir once, since the tools follow no link.
func sharedDir(given string) (dir string, err error) {
	if given == "" {
		return "", nil
	}
	if dir, err = filepath.Abs(given); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return "", fmt.Errorf("--dir %s: give a directory that exists, by its absolute path if a client starts this command", given)
	}
	return dir, nil
}

// mcpLauncher looks for an engine only when a MicroVM is needed, so that the handshake waits for nothing.
type mcpLauncher struct {
	*app
	options mcpOptions
	about   subject
	own     *mcp.Engine
	onAWS   *target
}

func (l *mcpLauncher) launch(ctx context.Context) (*client.MicroVM, error) {
	vm, launched, err := l.findOrLaunch(ctx)
	switch {
	case err != nil:
		return nil, errors.New(explain(err))
	case launched:
		l.note("Launched %s", vm.ID)
		l.warnOfOtherImage(l.options.image, vm)
	default:
		l.note("Attached to %s", vm.ID)
	}
	return vm, nil
}

func (l *mcpLauncher) findOrLaunch(ctx context.Context) (_ *client.MicroVM, launched bool, _ error) {
	t, err := l.locate(ctx)
	if err != nil {
		return nil, false, err
	}
	name := l.options.name
	if name != "" && t.clients[0].IsAWS() {
		vm, err := t.find(ctx, name)
		return vm, false, err
	}
	if l.about.sandbox == nil && l.options.image == "" {
		vm, err := t.find(ctx, name)
		if err != nil {
			return nil, false, fmt.Errorf("%s\nTo launch it if there is none, give `sandpit mcp` --sandbox or --image", explain(err))
		}
		return vm, false, nil
	}
	launch, err := runOptions{image: l.options.image, idle: mcpIdle, lifetime: l.options.lifetime}.launch(ctx, t)
	if err != nil {
		return nil, false, err
	}
	if name == "" {
		vm, err := t.clients[0].Launch(ctx, launch)
		return vm, true, err
	}
	launch.Name, launch.SuspendAtDeadline = name, true
	return t.clients[0].FindOrLaunch(ctx, launch)
}

func (l *mcpLauncher) locate(ctx context.Context) (_ *target, err error) {
	if l.options.target.aws {
		if l.onAWS == nil {
			l.warnOfIgnoredFlags(l.options.engine, l.options.roles)
			l.onAWS, err = l.app.locate(ctx, l.options.target.forCommands(), l.about)
		}
		return l.onAWS, err
	}
	if l.own == nil {
		where := l.options.target
		where.local = true // never AWS unasked
		t, err := l.app.locate(ctx, where, l.about)
		switch {
		case !errors.Is(err, errNoDev):
			l.warnOfIgnoredFlags(l.options.engine, l.options.roles)
			return t, cmp.Or(err, l.options.roles.checkWithoutEngine())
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
