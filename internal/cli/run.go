package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// clearKilledFlag makes `run` end what killed processes have left, and nothing else.
const clearKilledFlag = "clear-killed"

type runOptions struct {
	target                        targetFlags
	sandbox, image, role, payload string
	idle, lifetime, keepAfterExit time.Duration
	noShell                       bool
	name                          string
	reuse, suspendAtDeadline      bool
	labels, env                   []string
	egress                        egressFlags
	// ready is the argument IMAGE, and memory is its --memory.
	ready  string
	memory mebibytes
	job    jobOptions
}

func newRun(a *app) *cobra.Command {
	var options runOptions
	var clearKilled bool
	cmd := &cobra.Command{
		Use:   "run [IMAGE | --sandbox NAME] [-- COMMAND [ARG...]]",
		Short: "Run one command in a fresh MicroVM, or launch one and leave it running",
		Long: `With a command, run starts it in a fresh MicroVM, which then ends. It needs no
file, dev or account. --dir is copied in as the working directory, and each --out
is copied back, even after a failure. It exits as "sandpit exec" does: with the
command's code, 124 after --timeout, 127 if there is no such program, and 125 if
sandpit failed. The command gets no AWS credentials without --role. It runs on
AWS, in a deployed sandbox, only with --aws.

With no command, run launches a MicroVM, waits until it runs, and prints its id.
Other commands take that id, its first characters, or the MicroVM's --name.`,
		Example: `  sandpit run python:3.13 --dir . --out report.html -- python analyse.py
  sandpit run debian --tty --no-egress -- bash
  sandpit run --sandbox agent --timeout 10m -- make test
  sandpit run --aws --dir . -- make test
  id=$(sandpit run --idle 10m)
  sandpit run --name ann --reuse --label team=red --suspend-at-deadline
  sandpit run --endpoint http://127.0.0.1:9100 --image my-image`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if clearKilled {
				return node.ClearKilled(cmd.Context())
			}
			return a.run(cmd, args, options)
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if slices.Contains(a.args, "--") {
			return commandFlagError(cmd, err)
		}
		return fmt.Errorf("%w\nA command goes after --. See `%s --help`", err, cmd.CommandPath())
	})
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name`, if the service has several")
	flags.StringVar(&options.image, "image", "", "a deployed or saved image's `ARN`, or its name under dev or on a server, instead of a sandbox")
	flags.Var(&options.memory, "memory", "IMAGE's minimumMemory: a `size` of 512M, 1G, 2G, 4G or 8G, of which it may use four times (default 2G)")
	flags.StringVar(&options.name, "name", "", "a `name` that works wherever its id does")
	flags.BoolVar(&options.reuse, "reuse", false, "if a MicroVM has that --name, resume it if need be, and launch none")
	flags.StringArrayVar(&options.labels, "label", nil, "a label, as `KEY=value`; may be repeated")
	flags.StringArrayVarP(&options.env, "env", "e", nil, "a variable for its commands and run hook, as `KEY=value`, or KEY to pass on yours; may be repeated")
	flags.StringVar(&options.role, "role", "", "the execution role's `ARN` (default: the sandbox's own, on AWS and with no command)")
	flags.StringVar(&options.payload, "payload", "", "`text` for the run hook")
	flags.DurationVar(&options.idle, "idle", 0, "suspend it after this `time` without traffic, and resume it on the next request")
	flags.DurationVar(&options.lifetime, "max-duration", 0, "its deadline, as a `time` from now (default: the longest allowed, which is 8h unless the server says otherwise)")
	flags.BoolVar(&options.suspendAtDeadline, "suspend-at-deadline", false, "at its deadline, suspend it instead of terminating it")
	flags.DurationVar(&options.keepAfterExit, "keep-after-exit", 0, "if its app exits, keep its files readable for this `time`")
	flags.BoolVar(&options.noShell, "no-shell", false, "do not allow a shell in it")
	flags.BoolVar(&clearKilled, clearKilledFlag, false, "")
	flags.Lookup(clearKilledFlag).Hidden = true
	options.egress.register(cmd)
	options.job.register(flags)
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error { // cobra's own check would exit with 1, as if the command had
		if len(args) == 0 {
			return nil
		}
		return withExitCode(cmd.ValidateFlagGroups())
	}
	return cmd
}

func (a *app) run(cmd *cobra.Command, args []string, options runOptions) error {
	err := options.parse(cmd, args)
	switch {
	case err != nil && (len(args) > 1 || cmd.ArgsLenAtDash() >= 0):
		return withExitCode(err)
	case err != nil:
		return err
	case cmd.ArgsLenAtDash() >= 0:
		return withExitCode(a.runJob(cmd.Context(), options))
	default:
		return a.launchAndLeave(cmd.Context(), options)
	}
}

// parse takes the arguments, and refuses flags that would have no effect.
func (o *runOptions) parse(cmd *cobra.Command, args []string) error {
	dash := cmd.ArgsLenAtDash()
	isJob := dash >= 0
	if isJob {
		args, o.job.Command.Args = args[:dash], args[dash:]
	}
	if len(args) == 1 {
		o.ready = args[0]
	}
	firstGiven := func(names ...string) string {
		for _, name := range names {
			if cmd.Flags().Changed(name) {
				return "--" + name
			}
		}
		return ""
	}
	forJob := firstGiven(append(engineFlagNames, "dir", "out", "exclude", "timeout", "user", "tty", "no-stdin", "pull")...)
	forLasting := firstGiven("reuse", "idle", "suspend-at-deadline", "keep-after-exit")
	switch {
	case len(args) > 1 || (len(args) == 1 && o.ready == "") || (isJob && len(o.job.Command.Args) == 0):
		return errors.New("give one image, then -- and a command, as in `sandpit run python:3.13 -- python -V`")
	case o.ready != "" && firstGiven("sandbox", "image") != "":
		return fmt.Errorf("give either the image %s or %s; a command goes after --", o.ready, firstGiven("sandbox", "image"))
	case o.ready != "" && o.target.aws:
		return fmt.Errorf("AWS runs only images that have been deployed; put `image: %s` under a sandbox in serverless.yml, deploy it, and give --sandbox", o.ready)
	case isJob && o.noShell && o.target.aws:
		return errors.New("on AWS a command goes through the MicroVM's shell, so leave out --no-shell")
	case o.ready != "" && !isJob && o.target.endpoint == "":
		return fmt.Errorf("give a command to run in %s, as in `sandpit run %[1]s --tty -- sh`\n"+
			"To leave a MicroVM running, start `sandpit dev` with a sandbox of that image, or name a server with --endpoint", o.ready)
	case !isJob && forJob != "":
		return fmt.Errorf("%s goes with a command, which follows --", forJob)
	case isJob && forLasting != "":
		return fmt.Errorf("%s is for a MicroVM that is left running, so it takes no command\nLaunch one, and then use `sandpit exec`", forLasting)
	case o.memory != 0 && o.ready == "":
		return errors.New("--memory goes with an IMAGE; a sandbox's size is its minimumMemory")
	case o.reuse && o.name == "":
		return errors.New("--reuse needs the --name of the MicroVM to look for")
	}
	return o.check()
}

// check finds bad values, before anything is built.
func (o runOptions) check() error {
	switch badIdle := checkIdle(o.idle); {
	case o.idle != 0 && badIdle != nil:
		return badIdle
	case o.lifetime != 0 && o.lifetime < time.Second:
		return fmt.Errorf("--max-duration %s: give a time of 1s or more", o.lifetime)
	case o.keepAfterExit != 0 && o.keepAfterExit < time.Second:
		return fmt.Errorf("--keep-after-exit %s: give a time of 1s or more", o.keepAfterExit)
	}
	_, err := o.settings()
	return err
}

func checkIdle(idle time.Duration) error {
	if idle < time.Minute || idle > engine.MaxLifetime {
		return fmt.Errorf("--idle %s: give a time from 1m to 8h", idle)
	}
	return nil
}

func (a *app) launchAndLeave(ctx context.Context, options runOptions) error {
	t, err := a.locateForRun(ctx, &options)
	if err != nil {
		return err
	}
	launch, err := options.launch(ctx, t)
	if err != nil {
		return err
	}
	server, err := t.holderOfImage(ctx, launch.Image)
	if err != nil {
		return err
	}
	var vm *client.MicroVM
	launched := true
	if options.reuse {
		vm, launched, err = cmp.Or(a.holderOfName(ctx, t, launch.Name), server).FindOrLaunch(ctx, launch)
	} else {
		vm, err = server.Launch(ctx, launch)
	}
	if errors.Is(err, client.ErrNameTaken) && !options.reuse {
		return fmt.Errorf("%s\nAdd --reuse to get that one", explain(err))
	} else if err != nil {
		return err
	}
	if launched {
		a.warnOfOtherImage(options.image, vm)
	}
	if _, err = fmt.Fprintln(a.Out, vm.ID); err != nil && launched {
		a.terminate(vm) // its id could not be printed
	}
	return err
}

// holderOfName returns the dev or server that has a MicroVM of that name, or nil. It passes on that MicroVM's
// state reason, which a resume would clear: it may say that work has been lost.
func (a *app) holderOfName(ctx context.Context, t *target, name string) *client.Client {
	for _, c := range t.clients {
		if c.IsAWS() {
			continue
		}
		if vm, err := c.Find(ctx, name); err == nil {
			if found, _ := vm.Describe(ctx); found.Reason != "" {
				a.note("Warning: %s: %s", name, found.Reason)
			}
			return c
		}
	}
	return nil
}

// locateForRun turns an IMAGE into the --image that the server has for it.
func (a *app) locateForRun(ctx context.Context, options *runOptions) (*target, error) {
	if options.ready == "" {
		about, err := a.sandboxOrImage(options.sandbox, options.image)
		if _, inFile := errors.AsType[*config.Error](err); err != nil && !inFile && about.service == nil {
			return nil, errors.New("there is no serverless.yml here, so name an image, as in `sandpit run python:3.13 -- python -V`")
		} else if err != nil {
			return nil, err
		}
		return a.locate(ctx, options.target, about)
	}
	t, err := a.serverTarget(ctx, subject{}, options.target.endpoint)
	if err == nil {
		options.image, err = a.imageOnServer(ctx, t, options.ready, options.memory)
	}
	return t, err
}

// warnOfOtherImage warns if the MicroVM is not of the image asked for. If dev has one sandbox, any image name launches it.
func (a *app) warnOfOtherImage(image string, vm *client.MicroVM) {
	asked, got := arn.ImageName(image), arn.ImageName(vm.ImageARN)
	isSandbox, isTenantsSave := strings.Contains(got, "-"+asked+"-"), strings.HasPrefix(got, asked+"--")
	if asked != "" && asked != "local" && asked != got && !isSandbox && !isTenantsSave {
		a.note("Warning: no image here is named %s, so this MicroVM is of %s", asked, got)
	}
}

// settings returns the launch, but for its image.
func (o runOptions) settings() (launch client.Launch, err error) {
	launch = client.Launch{
		Role: o.role, Payload: o.payload, Idle: o.idle, MaxDuration: o.lifetime, Shell: !o.noShell,
		Name: o.name, Env: withOurValues(o.env), SuspendAtDeadline: o.suspendAtDeadline, KeepAfterExit: o.keepAfterExit,
	}
	for _, pair := range launch.Env {
		if name, _, _ := strings.Cut(pair, "="); !utf8.ValidString(pair) { // JSON would silently change it
			return launch, fmt.Errorf("--env %.100q is not UTF-8; pass such bytes on stdin, or in a file", name)
		}
	}
	if launch.Labels, err = parseLabels(o.labels); err != nil {
		return launch, err
	}
	launch.Egress, err = o.egress.rules()
	return launch, err
}

func (o runOptions) launch(ctx context.Context, t *target) (client.Launch, error) {
	launch, err := o.settings()
	launch.Image = o.image
	switch {
	case err != nil:
		return launch, err
	case len(o.egress.secrets) > 0 && t.server != nil && t.server.URL.Scheme == "http" && !hostname.IsLoopback(t.server.URL.Host):
		return launch, errors.New("--secret would cross the network in clear\nGive --endpoint an https URL")
	case o.image == "":
		input, err := t.launchInput(ctx)
		if err != nil {
			return launch, err
		}
		launch.Image, launch.EgressConnectors = aws.ToString(input.ImageIdentifier), input.EgressNetworkConnectors
		if o.job.Command.Args == nil { // a job's command gets no credentials unasked
			launch.Role = cmp.Or(o.role, aws.ToString(input.ExecutionRoleArn))
		}
		if launch.Role == "" { // it is the role that writes logs
			break
		}
		logging, err := t.logging(ctx, launch.Image)
		if err != nil {
			return launch, err
		}
		switch logging := logging.(type) {
		case *types.LoggingMemberDisabled:
			launch.NoLogs = true
		case *types.LoggingMemberCloudWatch:
			launch.LogGroup = aws.ToString(logging.Value.LogGroup)
		}
	case strings.HasPrefix(o.image, "arn:"):
	case t.settings == nil:
		launch.Image = arn.Image(t.region, o.image)
	default:
		return launch, errors.New("--image: AWS takes only an image's whole ARN")
	}
	return launch, nil
}
