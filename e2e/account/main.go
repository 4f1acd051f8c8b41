//go:build unix

// Command account is `make test-aws`: it takes the built sandpit through a first deploy on the AWS account that its
// environment leads to, and removes what it made. It is a program and not a test, so that no `go test` can start it with
// the caller's credentials, and no test's timeout can end it before it has cleaned up. Its own tests give it stand-ins.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// defaultDeadline is about ten times what a build has been seen to take on AWS.
	defaultDeadline = 30 * time.Minute
	defaultMaxLag   = 5 * time.Minute
	// cleanUpTimeout is long because a stack that is being created cannot be removed until its build ends.
	cleanUpTimeout = 30 * time.Minute
)

type options struct {
	program, account string
	// remove is the stage of an earlier run. If it is set, there is only a clean-up.
	remove           string
	deadline, maxLag time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.program, "sandpit", "bin/sandpit", "the `program` to test")
	flag.StringVar(&o.account, "account", "", "the `id` of the AWS account, which the credentials must belong to")
	flag.StringVar(&o.remove, "remove", "", "only clean up after the run that had this `stage`")
	flag.DurationVar(&o.deadline, "deadline", defaultDeadline, "give up and clean up after this `time`")
	flag.DurationVar(&o.maxLag, "max-lag", defaultMaxLag, "the longest `time` that AWS may take to show a change or a log line")
	flag.Parse()
	log.SetFlags(log.Ltime)

	// Ctrl-C also ends the reader of a pipe, such as tee, and a write must not then end the clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, _ := signal.NotifyContext(context.Background(), endings...)

	if err := run(ctx, o); err != nil {
		log.Fatalf("FAILED: %v", err)
	}
}

func run(ctx context.Context, o options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, o.deadline, fmt.Errorf("the deadline of %s has passed", o.deadline))
	defer cancel()
	dir, err := os.MkdirTemp("", "sandpit-test-aws-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	j, err := newJourney(ctx, o, dir)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}
	if o.remove != "" {
		return j.cleanUp()
	}

	log.Printf("Deploying %s to the account %s in %s. If this run is killed, clean up with:\n  %s",
		j.stage.stack(), o.account, j.stage.region(), j.cleanUpCommand())
	if err := j.follow(ctx); err != nil {
		log.Print(err) // now, since the clean-up can take minutes
		return errors.Join(err, j.cleanUp())
	}
	log.Print("PASSED, and nothing of the stage remains")
	return nil
}
