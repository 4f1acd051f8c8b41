package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// readyTimeout is how long a ready command is repeated.
	readyTimeout  = 5 * time.Minute
	readyInterval = 100 * time.Millisecond

	startID, readyID = "startup-start", "startup-ready"
	// inOwnGroup runs its arguments in a process group of their own, and ends as they do. They outlive it if it is killed.
	inOwnGroup = `set -m; "$@" & set +m; wait $!`
)

// Startup is what a new guest runs before it counts as started. Unlike the app, it may exit later. Its JSON is a stored format.
type Startup struct {
	// Start is left running, and Ready is repeated until it succeeds. They are for bash, and either may be empty.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// User and Dir are the app's if empty.
	User string `json:"user,omitempty"`
	Dir  string `json:"dir,omitempty"`
}

// startupRun is one guest's run of a Startup.
type startupRun struct {
	Startup
	conn  runtime.Commands
	print func(runtime.Line)
	// startOffset is how much of the start command's output has been printed, and startLines the end of that.
	startOffset int64
	startLines  lastLines
	// readyOutput is that of the last attempt that ended.
	readyOutput []string
}

// run returns a [*StartupError] if a command fails.
func (s Startup) run(ctx context.Context, g runtime.Guest, print func(runtime.Line)) error {
	conn, err := g.Commands(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	r := &startupRun{Startup: s, conn: conn, print: print}
	limited, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	err = r.startAndAwait(limited, g)
	if refusal, refused := errors.AsType[*guest.Failure](err); refused {
		return &StartupError{Reason: fmt.Sprintf("The start or ready command could not be run: %.300s", refusal.Message), Advice: "Fix the template's user or directory."}
	}
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return &StartupError{
			Reason: fmt.Sprintf("The ready command did not succeed within %.0f minutes", readyTimeout.Minutes()),
			Advice: "Check that the image has the programs that the ready command uses, and that it waits for the right thing.",
			Output: append(r.startLines.get(), r.readyOutput...),
		}
	}
	return err
}

func (r *startupRun) startAndAwait(ctx context.Context, g runtime.Guest) (err error) {
	if r.Start != "" {
		if err := r.begin(ctx, startID, "/bin/bash", "-c", inOwnGroup, "bash", "/bin/bash", "-l", "-c", r.Start); err != nil {
			return err
		}
	}
	if r.Ready == "" {
		_, err = awaitQuiet(ctx, g)
	}
	for ready := r.Ready == ""; !ready && err == nil; {
		if ready, err = r.tryReady(ctx); !ready {
			bounded.Sleep(ctx, readyInterval)
		}
	}
	if err != nil || r.Start == "" {
		return err
	}
	if err := r.checkStart(ctx); err != nil {
		return err
	}
	// This ends only the outer shell. A command that ran on would keep the MicroVM from ever being idle.
	_, err = r.conn.Do(ctx, guest.CommandRequest{Action: guest.Forget, ID: startID})
	return err
}

func (r *startupRun) begin(ctx context.Context, id string, args ...string) error {
	_, err := r.conn.Do(ctx, guest.CommandRequest{Action: guest.Start, ID: id, Command: &guest.Command{Args: args, User: r.User, Dir: r.Dir}})
	return err
}

// read passes on the lines that a command has printed from an offset, which it advances. Done means that there will be no more.
func (r *startupRun) read(ctx context.Context, id string, offset *int64, print func(runtime.Line)) (exitCode int, done bool, err error) {
	reply, err := r.conn.Do(ctx, guest.CommandRequest{Action: guest.Read, ID: id, Offset: *offset})
	*offset = max(*offset, reply.Offset)
	for _, chunk := range reply.Output {
		*offset += int64(len(chunk.Data))
		stream := runtime.Stdout
		if chunk.Stderr {
			stream = runtime.Stderr
		}
		for line := range strings.Lines(string(chunk.Data)) {
			print(runtime.Line{Stream: stream, Text: strings.TrimSuffix(line, "\n")})
		}
	}
	return reply.Status.ExitCode, reply.Status.Ended && *offset >= reply.Status.OutputBytes, err
}

// checkStart prints the start command's new output. It may have exited without an error, as one does that starts a daemon.
func (r *startupRun) checkStart(ctx context.Context) error {
	if r.Start == "" {
		return nil
	}
	code, _, err := r.read(ctx, startID, &r.startOffset, func(line runtime.Line) { r.startLines.add(line.Text); r.print(line) })
	if err != nil || code == 0 {
		return err
	}
	return &StartupError{
		Reason: fmt.Sprintf("The start command exited with code %d before it was ready", code), Advice: "Fix that command, then build again.", Output: r.startLines.get(),
	}
}

// tryReady runs the ready command once. It prints the end of its output only if that is news.
func (r *startupRun) tryReady(ctx context.Context) (ready bool, err error) {
	if err := r.begin(ctx, readyID, "/bin/bash", "-l", "-c", r.Ready); err != nil {
		return false, err
	}
	var lines lastLines
	var offset int64
	var code int
	for done := false; !done; {
		if !bounded.Sleep(ctx, pollInterval) {
			return false, context.Cause(ctx)
		}
		if err := r.checkStart(ctx); err != nil {
			return false, err
		}
		if code, done, err = r.read(ctx, readyID, &offset, func(line runtime.Line) { lines.add(line.Text) }); err != nil {
			return false, err
		}
	}
	if output := lines.get(); !slices.Equal(output, r.readyOutput) {
		r.readyOutput = output
		for _, text := range output {
			r.print(runtime.Line{Stream: runtime.Sandpit, Text: "the ready command printed: " + text})
		}
	}
	_, err = r.conn.Do(ctx, guest.CommandRequest{Action: guest.Forget, ID: readyID})
	return code == 0, err
}
