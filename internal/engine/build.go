package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/processor"
)

// DefaultPort is where the endpoint sends a request that names no port.
const DefaultPort = 8080

// An app with no ready hook is snapshotted once it has done nothing for a
// while. How long depends on how ready it looks.
const (
	pollInterval       = 20 * time.Millisecond
	quietOnDefaultPort = 40 * time.Millisecond
	quietOnOtherPort   = 500 * time.Millisecond
	quietOnNoPort      = 2 * time.Second
	// An app that never goes quiet gets this long after it first listens, or in all.
	busyWhileListening = 2 * time.Second
	busyAtMost         = 15 * time.Second
)

const (
	// slowReadyNotice is when the user is told what the ready hook is waiting for.
	slowReadyNotice = 3 * time.Second
	// exitTimeout is how long a broken hook call waits to be explained by the app's exit.
	exitTimeout   = 250 * time.Millisecond
	queryTimeout  = 5 * time.Second
	keptLastLines = 20
)

// StartupError is an app that did not get as far as a good snapshot.
type StartupError struct {
	// Reason is one line, in AWS's words where it has any.
	Reason string
	Advice string
	// Output is the app's last lines.
	Output []string
}

func (e *StartupError) Error() string {
	text := e.Reason
	if len(e.Output) > 0 {
		text += "\nThe app's last output:\n  " + strings.Join(e.Output, "\n  ")
	}
	return text + "\n" + e.Advice
}

// TakeSnapshot starts the image's app, waits until it is ready, saves it as the
// image's snapshot, and tries the result with the validate hook. The app's output goes to print.
// Without snapshots it only proves that the app gets that far.
func (e *Engine) TakeSnapshot(ctx context.Context, image Image, print func(runtime.Line)) (midStartup bool, err error) {
	target := image.Files.Snapshot()
	if err := target.Create(); err != nil {
		return false, err
	}
	print = limitOutput(dropAfterCancel(ctx, print))
	spec := image.spec()
	g, err := e.options.Runtime.Start(ctx, spec)
	if unstartable, ok := errors.AsType[*runtime.StartError](err); ok {
		return false, &StartupError{
			Reason: "The app could not be started: " + unstartable.Reason,
			Advice: "Fix the Dockerfile's CMD, ENTRYPOINT or USER, or the sandbox's command.",
		}
	}
	if err != nil {
		return false, err
	}
	validate := func(ctx context.Context) error {
		if !image.Hooks.Enabled(HookValidate) {
			return nil
		}
		return image.Hooks.poll(ctx, g, HookValidate)
	}
	attachment := runtime.Attachment{Print: print, Egress: e.options.Egress(image, nil)}
	savable := newGuestHandle(g).savable
	err = supervise(ctx, g, attachment, "before it was ready", func(ctx context.Context) (err error) {
		if midStartup, err = awaitStartup(ctx, g, image, print); err != nil {
			return err
		}
		if savable == nil {
			return validate(ctx)
		}
		return savable.Snapshot(ctx, target.Dir)
	})
	if err != nil || savable == nil || !image.Hooks.Enabled(HookValidate) {
		return midStartup, err
	}

	if g, err = e.restore(ctx, spec, target); err != nil {
		return midStartup, err
	}
	return midStartup, supervise(ctx, g, attachment, "during the validate hook", validate)
}

// awaitStartup waits for a new guest's app, and then runs the image's Startup.
func awaitStartup(ctx context.Context, g runtime.Guest, image Image, print func(runtime.Line)) (midStartup bool, err error) {
	if midStartup, err = awaitApp(ctx, g, image, print); err != nil || image.Startup == (Startup{}) {
		return midStartup, err
	}
	return false, image.Startup.run(ctx, g, print)
}

// awaitApp waits for a newly started app, by its ready hook or else by watching it.
func awaitApp(ctx context.Context, g runtime.Guest, image Image, print func(runtime.Line)) (midStartup bool, err error) {
	if len(image.App.Args) == 0 {
		return false, nil
	}
	if !image.Hooks.Enabled(HookReady) {
		ports, err := awaitQuiet(ctx, g)
		return len(ports) == 0, err
	}
	return false, awaitReady(ctx, g, image.Hooks, print)
}

// supervise activates a guest for the length of work, and explains a failure that is the app's.
func supervise(ctx context.Context, g runtime.Guest, attachment runtime.Attachment, when string, work func(context.Context) error) error {
	defer g.Stop()
	var last lastLines
	print := attachment.Print
	attachment.Print = func(line runtime.Line) { last.add(line.Text); print(line) }
	if err := g.Activate(ctx, attachment); err != nil {
		return err
	}
	whileAlive, cancel := bounded.UntilClosed(ctx, g.Done())
	defer cancel()
	err := work(whileAlive)
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}

	if _, explained := errors.AsType[*StartupError](err); explained {
		return err
	}
	var failure StartupError
	hook, isHook := errors.AsType[*HookError](err)
	if hasEnded(g, exitTimeout) {
		if exit := g.Exit(); exit.Err != nil {
			return exit.Err
		}
		failure.Reason = fmt.Sprintf("The app exited with code %d %s", g.Exit().Code, when)
		failure.Advice = "The image's command must keep running in the foreground, since MicroVMs continue it from a snapshot. " +
			"To run no app, and use `sandpit exec` alone, give the sandbox `command: none`."
		if exceeded := g.Exit().Exceeded; exceeded != "" {
			failure.Reason, failure.Advice = fmt.Sprintf("The app was killed %s: %s", when, exceeded), adviceOnLimits
		}
	} else if isHook {
		failure.Reason, failure.Advice = hook.reason(), hook.advice(listeningPorts(ctx, g))
	} else {
		return fmt.Errorf("taking the snapshot: %w", err)
	}
	g.Stop() // brings in the last lines
	failure.Output = last.get()
	if processor.Suspect(strings.Join(failure.Output, "\n")) { // as when a script starts the app
		failure.Advice = processor.Hint
	}
	return &failure
}

func awaitReady(ctx context.Context, g runtime.Guest, hooks Hooks, print func(runtime.Line)) error {
	notice := time.AfterFunc(slowReadyNotice, func() {
		text := fmt.Sprintf("waiting up to %s for the ready hook on port %d", hooks.timeout(HookReady), hooks.Port)
		if ports := listeningPorts(ctx, g); len(ports) > 0 && !slices.Contains(ports, hooks.Port) {
			text += fmt.Sprintf(", but the app listens only on %s: is hooks.port right?", joinPorts(ports))
		}
		if ctx.Err() == nil {
			print(runtime.Line{Stream: runtime.Sandpit, Text: text})
		}
	})
	defer notice.Stop()
	return hooks.poll(ctx, g, HookReady)
}

// awaitQuiet only watches: a probing request would be one that AWS never sends.
func awaitQuiet(ctx context.Context, g runtime.Guest) (ports []uint16, err error) {
	var previous guest.Activity
	quietSince, deadline := time.Now(), time.Now().Add(busyAtMost)
	for bounded.Sleep(ctx, pollInterval) {
		current, err := activityOf(ctx, g)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		if current.Work != previous.Work || !slices.Equal(current.Ports, previous.Ports) {
			quietSince = now
		}
		if len(current.Ports) > 0 && now.Add(busyWhileListening).Before(deadline) {
			deadline = now.Add(busyWhileListening)
		}
		if now.Sub(quietSince) >= quietNeeded(current.Ports) || now.After(deadline) {
			return current.Ports, nil
		}
		previous = current
	}
	return nil, context.Cause(ctx)
}

func quietNeeded(ports []uint16) time.Duration {
	switch {
	case slices.Contains(ports, DefaultPort):
		return quietOnDefaultPort
	case len(ports) > 0:
		return quietOnOtherPort
	default:
		return quietOnNoPort
	}
}

func activityOf(ctx context.Context, g runtime.Guest) (guest.Activity, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return g.Activity(ctx)
}

// listeningPorts is for advice, which can do without them.
func listeningPorts(ctx context.Context, g runtime.Guest) []uint16 {
	activity, _ := activityOf(ctx, g)
	return activity.Ports
}

// lastLines keeps the end of an app's output.
type lastLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *lastLines) add(text string) {
	const longest = 500
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "…"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(0, len(l.lines)+1-keptLastLines):], text)
}

func (l *lastLines) get() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}
