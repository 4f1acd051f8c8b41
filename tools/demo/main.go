// Command demo takes a small sandbox through its life, with the AWS SDK, and
// prints the timings. `make demo` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const config = `service: demo
sandboxes:
  hello:
    artifact: ./app
    hooks: { port: 8080, ready: true, run: true }
`

func main() {
	build.Init()
	programs := flag.String("programs", "bin", "the `directory` of sandpit's programs")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *programs)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, programs string) (err error) {
	project, err := harness.NewScratchProject(programs, "./tools/demo/app", config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, project.Remove()) }()
	fmt.Printf("A FROM scratch Go server that needs a second to start:\n\n%s\n", config)

	started := time.Now()
	dev, err := harness.StartDev(ctx, project.Command(ctx, "dev", "--port", "0"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Interrupt()) }()
	report("sandpit dev: build, start, snapshot", started, "the API is at "+dev.Endpoint)

	var vm *client.MicroVM
	launch := func() (err error) {
		vm, err = dev.Client.Run(ctx, &lambdamicrovms.RunMicrovmInput{ImageIdentifier: aws.String("local")})
		return err
	}
	reply := func() (string, error) { return harness.Get(ctx, vm, "/") }
	reach := func(state types.MicrovmState) func() (string, error) {
		return func() (string, error) { return string(state), vm.Await(ctx, state) }
	}
	for _, step := range []struct {
		name    string
		act     func() error
		outcome func() (string, error)
	}{
		{"launch, to first reply", launch, reply},
		{"suspend to disk", func() error { return vm.Suspend(ctx) }, reach(types.MicrovmStateSuspended)},
		{"resume, to next reply", func() error { return vm.Resume(ctx) }, reply},
		{"terminate", func() error { return vm.Terminate(ctx) }, reach(types.MicrovmStateTerminated)},
		{"launch another, to first reply", launch, reply},
	} {
		time.Sleep(500 * time.Millisecond) // lets the spares be topped up
		started := time.Now()
		if err := step.act(); err != nil {
			return err
		}
		outcome, err := step.outcome()
		if err != nil {
			return err
		}
		report(step.name, started, outcome)
	}
	fmt.Println("\nBoth MicroVMs continue one start-up, and neither waited for it.")
	return nil
}

func report(step string, started time.Time, outcome string) {
	fmt.Printf("%-36s %5d ms   %s\n", step, time.Since(started).Milliseconds(), outcome)
}
