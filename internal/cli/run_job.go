package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/dev"
	"github.com/sandpit/sandpit/internal/dev/role"
)

// jobOptions are the flags of `run` that go with a command.
type jobOptions struct {
	client.Job
	tty, noStdin, pull bool
	engine             engineFlags
}

func (o *jobOptions) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.Dir, "dir", "", "copy this `directory` in, as the command's working directory")
	flags.StringArrayVar(&o.Exclude, "exclude", nil, "leave out of --dir and --out what matches this `pattern`, as in .dockerignore; may be repeated")
	flags.StringArrayVarP(&o.Outputs, "out", "o", nil, "copy this `path` back from the working directory, to --dir or else to yours; may be repeated")
	flags.Var((*secondsOrDuration)(&o.Command.Timeout), "timeout", "kill the command after this `time`, such as 90s or 5m")
	flags.StringVarP(&o.Command.User, "user", "u", "", "the command's `user`, as a name, a number or user:group (default the image's)")
	flags.BoolVarP(&o.tty, "tty", "t", false, "give the command a terminal")
	flags.BoolVarP(&o.noStdin, "no-stdin", "n", false, "give the command no input, as in a loop that reads stdin itself")
	flags.BoolVar(&o.pull, "pull", false, "pull the image or the sandbox's bases again, and take a new snapshot")
	o.engine.register(flags)
}

func (a *app) runJob(ctx context.Context, options runOptions) (err error) {
	if err := options.job.Check(); err != nil {
		return err
	}
	t, stop, err := a.locateForJob(ctx, &options)
	if err != nil {
		return err
	}
	defer func() {
		if err := stop(); err != nil { // the command's exit code still stands
			a.note("Warning: %s", explain(err))
		}
	}()
	job := options.job.Job
	if job.Launch, err = options.launch(ctx, t); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.attachJob(ctx, &job, options)
	result, err := t.clients[0].RunJob(ctx, job)
	if len(result.SkippedLinks) > 0 {
		a.note("Warning: links that lead outside their output were not copied, such as %.200q", result.SkippedLinks[0])
	}
	if len(result.Excluded) > 0 {
		a.note("Warning: what --exclude matches was not copied back, such as %.200q", result.Excluded[0])
	}
	if err == nil {
		err = exitErrorOf(result.ExecResult)
	}
	if err == nil {
		return errors.Join(result.OutputErrors...)
	}
	for _, failure := range result.OutputErrors {
		a.note("Warning: %s", explain(failure))
	}
	return err
}

// attachJob gives the command our streams and terminal.
func (a *app) attachJob(ctx context.Context, job *client.Job, options runOptions) {
	command, tty := &job.Command, options.job.tty
	command.Stdout, command.Stderr = a.Out, a.Err
	if !options.job.noStdin && (tty || !isNullDevice(a.In)) { // as in exec
		command.Stdin = a.In
	}
	if tty {
		command.TTY, command.Resize = a.newTTY(), a.resizes(ctx)
	}
	job.BeforeCommand = func(vm *client.MicroVM) (after func(), err error) {
		a.warnOfOtherImage(options.image, vm)
		if !tty || options.job.noStdin {
			return nil, nil
		}
		return a.rawKeyboard() // only now, so that Ctrl-C still ends a copy
	}
}

// locateForJob picks a server, a running dev, or else an engine of our own, which stop closes. It picks AWS only for --aws.
func (a *app) locateForJob(ctx context.Context, options *runOptions) (t *target, stop func() error, err error) {
	onServer := options.target.endpoint != ""
	switch {
	case onServer && options.job.pull:
		return nil, nil, errors.New("--pull: a server keeps to the digest that it first pulled for a tag\nName the new image by its digest, as in python@sha256:…")
	case onServer:
		if err := options.job.engine.checkWithoutEngine("serve"); err != nil { // before an IMAGE is deployed
			return nil, nil, err
		}
	case options.target.aws:
		return a.locateAWSForJob(ctx, options)
	case options.ready != "":
		return a.startImageEngine(ctx, options)
	}
	options.target.local = !onServer
	t, err = a.locateForRun(ctx, options)
	switch {
	case errors.Is(err, errNoDev) && options.image != "":
		return nil, nil, fmt.Errorf("--image names an image of a running `sandpit dev`, or of a server with --endpoint\n"+
			"For an image from a registry, write `sandpit run %s -- %s`", options.image, options.job.Command.Args[0])
	case errors.Is(err, errNoDev):
		about, err := a.needSandbox(options.sandbox)
		if err != nil {
			return nil, nil, err
		}
		return a.startJobEngine(ctx, a.config, about, options)
	case err != nil:
		return nil, nil, err
	case options.job.pull:
		return nil, nil, errors.New("--pull: the running `sandpit dev` builds this sandbox; start that with --rebuild")
	}
	return t, func() error { return nil }, options.job.engine.checkWithoutEngine("dev")
}

func (a *app) locateAWSForJob(ctx context.Context, options *runOptions) (*target, func() error, error) {
	if unused := options.job.engine.given(); len(unused) > 0 || options.job.pull {
		return nil, nil, fmt.Errorf("%s has no effect on AWS, which runs the image as it was deployed; leave it out", append(unused, "--pull")[0])
	}
	options.target = options.target.forCommands()
	t, err := a.locateForRun(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	return t, t.clients[0].Close, nil
}

func (a *app) startImageEngine(ctx context.Context, options *runOptions) (*target, func() error, error) {
	source := config.Options{Image: options.ready, ImageMemory: int(options.memory)}
	service, err := config.Load(source)
	if err != nil {
		return nil, nil, err
	}
	return a.startJobEngine(ctx, source, subject{service, &service.Sandboxes[0]}, options)
}

func (a *app) startJobEngine(ctx context.Context, source config.Options, about subject, options *runOptions) (*target, func() error, error) {
	settings, err := options.job.engine.settings()
	if err != nil {
		return nil, nil, err
	}
	roles := role.NoCredentials
	if options.role != "" && options.ready == "" {
		roles = role.EditOwnRoles
	}
	options.job.Lease = -1 // the watchdog does its work, and lets the job survive Ctrl-Z
	dismiss := startWatchdog()
	own, err := dev.StartForJob(ctx, dev.Options{Settings: settings, Config: source, Rebuild: options.job.pull, Roles: roles, Console: a.Err}, about.service, about.sandbox)
	if err != nil {
		dismiss()
		return nil, nil, err
	}
	stop := func() error {
		defer dismiss()
		return own.Close()
	}
	t, err := localTarget(about, own.Endpoint)
	if err != nil {
		return nil, nil, errors.Join(err, stop())
	}
	return t, stop, nil
}
