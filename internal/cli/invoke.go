package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/dev"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
)

type invokeOptions struct {
	sandbox, payload string
	port             uint16
	idle             time.Duration
	target           targetFlags
	request          requestFlags
	engine           engineFlags
	roles            roleFlags
}

func newInvoke(a *app) *cobra.Command {
	var options invokeOptions
	cmd := &cobra.Command{
		Use:   "invoke [--sandbox NAME]",
		Short: "Send one request to a fresh MicroVM, and print the reply",
		Long: `Invoke launches a MicroVM, sends it one request, prints the reply's body and
terminates it. It fails if the reply's status is 400 or above.

It uses the running "sandpit dev" that serves the sandbox, or else AWS. With
--local, it starts an engine of its own if no dev is running.`,
		Example: `  sandpit invoke --path /health
  sandpit invoke --local --sandbox agent --data '{"task":"hi"}' --header 'Content-Type: application/json'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.request.hasData = cmd.Flags().Changed("data")
			return a.invoke(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name`, if the service has several")
	flags.Uint16Var(&options.port, "port", engine.DefaultPort, "the app's `port`")
	flags.StringVar(&options.payload, "payload", "", "`text` for the run hook")
	flags.DurationVar(&options.idle, "idle", time.Hour, "on AWS, terminate the MicroVM after this `time` without traffic, even during the request")
	options.request.register(flags)
	options.engine.register(flags)
	options.roles.register(cmd)
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("data", "data-file")
	return cmd
}

func (a *app) invoke(ctx context.Context, options invokeOptions) (err error) {
	if options.port == 0 {
		return errors.New("--port 0: give a port from 1 to 65535")
	}
	if err := checkIdle(options.idle); err != nil {
		return err
	}
	request, err := options.request.build(ctx, a.In)
	if err != nil {
		return err
	}
	about, err := a.needSandbox(options.sandbox)
	if err != nil {
		return err
	}
	t, err := a.locate(ctx, options.target, about)
	if errors.Is(err, errNoDev) {
		var own *dev.Server
		if own, err = a.startOneOff(ctx, about, options.engine, options.roles); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, own.Close()) }()
		t, err = localTarget(about, own.Endpoint)
	} else if err == nil {
		err = options.roles.checkWithoutEngine()
		a.warnOfIgnoredFlags(options.engine, options.roles)
	}
	if err != nil {
		return err
	}

	input, err := t.launchInput(ctx)
	if err != nil {
		return err
	}
	if input.Logging, err = t.logging(ctx, *input.ImageIdentifier); err != nil {
		return err
	}
	// The idle policy ends the MicroVM if this process is killed. Unlike sandpit, AWS does not count a silent request as activity.
	idle := time.Minute
	if t.settings != nil {
		idle = options.idle
	}
	input.IdlePolicy = &types.IdlePolicy{MaxIdleDurationSeconds: aws.Int32(int32(idle.Seconds())), SuspendedDurationSeconds: aws.Int32(0), AutoResumeEnabled: aws.Bool(false)}
	if options.payload != "" {
		input.RunHookPayload = &options.payload
	}
	launched := time.Now()
	vm, err := t.launch(ctx, input)
	if err != nil {
		return err
	}
	err = a.exchange(ctx, vm, request, options.port)
	if err != nil && t.settings != nil && time.Since(launched) >= idle && errors.Is(vm.Await(ctx, client.Running), client.ErrTerminated) {
		err = fmt.Errorf("%s\nAWS ends a MicroVM whose request is silent for %s; raise --idle, or have the app send something meanwhile", explain(err), idle)
	}
	a.terminate(vm)
	if unanswered, ok := errors.AsType[*unansweredError](err); ok && ctx.Err() == nil && t.settings == nil {
		unanswered.output = t.lastOutput(ctx, vm, launched)
	}
	return err
}

func (a *app) warnOfIgnoredFlags(flags engineFlags, roles roleFlags) {
	ignored := flags.given()
	if roles.anyRole {
		ignored = append(ignored, "--assume-role")
	}
	if roles.own {
		ignored = append(ignored, "--no-assume-role")
	}
	if len(ignored) > 0 {
		a.note("Warning: %s will have no effect, since this command starts no engine", strings.Join(ignored, " and "))
	}
}

func (a *app) startOneOff(ctx context.Context, about subject, flags engineFlags, roles roleFlags) (*dev.Server, error) {
	flags.spares = 1
	settings, err := flags.settings()
	if err != nil {
		return nil, err
	}
	return dev.Start(ctx, dev.Options{
		Settings: settings, Config: a.config, Sandbox: about.sandbox.Name, Roles: roles.mode(), Console: a.Err, OneOff: true,
	})
}

// unansweredError is a request that never reached the app, or got no answer from it.
type unansweredError struct {
	cause  error
	output []string
}

func (e *unansweredError) Error() string {
	if len(e.output) == 0 {
		return explain(e.cause)
	}
	return explain(e.cause) + "\nThe MicroVM's last output:\n  " + strings.Join(e.output, "\n  ")
}

func (a *app) exchange(ctx context.Context, vm *client.MicroVM, request *http.Request, port uint16) error {
	if err := vm.Await(ctx, types.MicrovmStateRunning); err != nil {
		return &unansweredError{cause: err}
	}
	response, err := vm.HTTPClientAt(port).Transport.RoundTrip(request) // which follows no redirect
	if err != nil {
		return &unansweredError{cause: err}
	}
	defer response.Body.Close()
	if response.Header.Get(client.ErrorHeader) != "" {
		return &unansweredError{cause: whyUnanswered(ctx, vm, response, port)}
	}
	if err := a.printBody(response); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the app answered %s", response.Status)
	}
	return nil
}

// whyUnanswered explains a request that got no answer. It waits briefly, in case the app has just exited.
func whyUnanswered(ctx context.Context, vm *client.MicroVM, response *http.Response, port uint16) error {
	ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if ended, ok := errors.AsType[*client.EndedError](vm.Await(ctx)); ok {
		return ended
	}
	if response.Header.Get(client.ErrorHeader) == ingress.AppConnectFailed {
		return fmt.Errorf("the app gave no answer on port %d (%s); if it listens on another, name that with --port", port, response.Status)
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return fmt.Errorf("the endpoint answered %s %s", response.Status, reason)
}

// terminate terminates a MicroVM even after Ctrl-C, and only warns of a failure.
func (a *app) terminate(vm *client.MicroVM) {
	if err := vm.Close(); err != nil {
		a.note("Warning: %s could not be terminated: %s", vm.ID, explain(err))
	}
}
