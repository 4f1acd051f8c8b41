//go:build unix

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
)

// cleanUp removes whatever the stage has. It has its own time limit, and of the signals only a new Ctrl-C ends it.
func (j *journey) cleanUp() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()

	log.Print("== clean-up, which Ctrl-C would abandon")
	err := j.removeEverything(ctx)
	if err != nil && ctx.Err() == nil {
		// A call that an interrupted command had sent can take effect after the first try has looked.
		log.Printf("Trying again, after: %v", err)
		err = j.removeEverything(ctx)
	}
	if err != nil {
		return fmt.Errorf("clean-up: %w\nWhat remains may cost money. Finish the clean-up with:\n  %s", err, j.cleanUpCommand())
	}
	log.Print("Nothing of the stage remains")
	return nil
}

func (j *journey) removeEverything(ctx context.Context) error {
	if err := j.remove(ctx); err != nil {
		return err
	}
	if err := j.stage.deleteLogGroups(ctx); err != nil {
		return err
	}
	return j.findNothing(ctx)
}

// cleanUpCommand names all that it needs but keys, so that it works in another terminal.
func (j *journey) cleanUpCommand() string {
	command := fmt.Sprintf("AWS_REGION=%s make test-aws ACCOUNT=%s REMOVE=%s", j.stage.region(), j.account, j.stage.name)
	if profile := os.Getenv("AWS_PROFILE"); profile != "" {
		command = "AWS_PROFILE='" + strings.ReplaceAll(profile, "'", `'\''`) + "' " + command
	}
	return command
}
