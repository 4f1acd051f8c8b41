// Command sandpit runs the sandboxes of a serverless.yml.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/cli"
	"github.com/sandpit/sandpit/internal/util/ballast"
)

func main() {
	ballast.Drop()
	build.Init()

	// Guests outlive this process, so every way of asking it to end must let it clean up.
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, _ := signal.NotifyContext(context.Background(), endings...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	os.Exit(cli.Run(ctx, os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
