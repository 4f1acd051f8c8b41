package dev

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/console"
)

// reporter implements [observer.Reporter] and [role.Reporter].
// Its lines have the forms of Serverless Framework's dev mode, which scripts rely on.
type reporter struct {
	console *console.Console
	// buildsOnly drops all but builds and warnings.
	buildsOnly bool
	// forJob also drops the news that no build was needed, and adds what sandpit says of a guest, such as a refused connection.
	forJob bool
	// said holds the texts given to sayOnce.
	said sync.Map
}

func (r *reporter) say(format string, args ...any) { r.console.Printf(format, args...) }

// sayOnce is for what would otherwise be repeated for every rebuild or sandbox.
func (r *reporter) sayOnce(text string) {
	if _, repeated := r.said.LoadOrStore(text, true); !repeated {
		r.Notice(text)
	}
}

// trace prints what a one-off command leaves out.
func (r *reporter) trace(format string, args ...any) {
	if !r.buildsOnly {
		r.say(format, args...)
	}
}

func (r *reporter) Notice(text string)  { r.say("%s", indentRest(text)) }
func (r *reporter) Warning(text string) { r.say("Warning: %s", indentRest(text)) }

// indentRest keeps a message's further lines from passing for lines of their own.
func indentRest(text string) string { return strings.ReplaceAll(text, "\n", "\n  ") }

func (r *reporter) Identity(sandbox, identity, region string) {
	r.say("Identity   %s   for %s", identity, sandbox)
	r.sayOnce("Region     " + region)
}

func (r *reporter) ready(endpoint, dashboard string, e2bVariables []string, sandboxes []served) {
	r.trace("Endpoint   %s   export AWS_ENDPOINT_URL_LAMBDA_MICROVMS=%[1]s", endpoint)
	for _, sandbox := range sandboxes {
		identifier := sandbox.name
		if len(sandboxes) == 1 {
			identifier += " or local"
		}
		renewal := "edits rebuild it"
		if sandbox.fromImage {
			renewal = "--rebuild pulls it again"
		}
		r.trace("Source     %s   image identifier: %s; %s", sandbox.source, identifier, renewal)
	}
	r.trace("Dashboard  %s", dashboard)
	r.trace("E2B        for its SDKs:")
	for _, variable := range e2bVariables {
		r.trace("  export %s", variable)
	}
	r.trace(console.ReadyLine)
}

func (r *reporter) reusing(sandbox string, number int) {
	if !r.forJob {
		r.say("Reusing the snapshot of %s, version %d.0.", sandbox, number)
	}
}

func (r *reporter) rebuilding(path string) {
	if dir, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
			path = relative
		}
	}
	r.say("↻ %s changed — rebuilding…", path)
}

func (r *reporter) rebuilt(took time.Duration, changed bool, err error) {
	switch {
	case err != nil:
		r.say("↻ rebuild failed: %s", indentRest(err.Error()+"\nLaunches still get the last good version."))
	case changed:
		r.say("↻ rebuilt in %.1fs (running MicroVMs keep their version)", took.Seconds())
	default:
		r.say("↻ rebuilt in %.1fs (no new version was needed)", took.Seconds())
	}
}

func (r *reporter) BuildOutput(line runtime.Line) {
	if line.Stream == observer.BuildStream {
		r.console.Outputf("  %s", line.Text)
	} else {
		r.console.Outputf("─ start-up  %s", label(line))
	}
}

func (r *reporter) Output(vm *engine.MicroVM, line runtime.Line) {
	if !r.buildsOnly {
		r.console.Outputf("─ %s  %s", shortID(vm.ID, vm.Name), label(line))
	} else if r.forJob && line.Stream == runtime.Sandpit {
		r.console.Outputf("%s", label(line))
	}
}

func label(line runtime.Line) string {
	if line.Stream == runtime.Sandpit {
		return "sandpit: " + line.Text
	}
	return line.Text
}

func (r *reporter) answered(vm *engine.Handle, status int, request *http.Request) {
	r.trace("← %s  %d  %s %s", shortID(vm.ID, vm.Name), status, request.Method, request.URL.EscapedPath())
}

func (r *reporter) alarmed(change monitor.AlarmChange) { r.trace("⚑ %s", change) }

func (r *reporter) Event(vm *engine.MicroVM, event engine.Event) {
	text := describe(vm, event)
	if event.Advice != "" {
		text += "\n" + event.Advice
	}
	switch {
	case text == "":
	case vm.Name != "" && (event.Kind == engine.EventTrouble || event.Kind == engine.EventTerminated && event.Cause != engine.ByRequest):
		r.say("%s", indentRest(text)) // a workspace is at stake, so a one-off command says it too
	default:
		r.trace("%s", indentRest(text))
	}
}

func describe(vm *engine.MicroVM, event engine.Event) string {
	id := shortID(vm.ID, vm.Name)
	switch kind, byRequest := event.Kind, event.Cause == engine.ByRequest; {
	case kind == engine.EventLaunched:
		return fmt.Sprintf("→ RunMicrovm  %s  ·  %s  ·  %s   (%s)", id, vm.Endpoint, describeLimit(vm), vm.ID)
	case kind == engine.EventStarted && vm.Version.Hooks.Enabled(engine.HookRun):
		return "  hooks ready+run delivered  " + id
	case kind == engine.EventStarted && vm.Version.Hooks.Enabled(engine.HookReady):
		return "  hooks ready delivered  " + id
	case event.Cause == engine.ByShutdown: // the lines of the stop and the start say it all
		return ""
	case kind == engine.EventSuspended && byRequest:
		return "⏸ SuspendMicrovm  " + id
	case kind == engine.EventSuspended && event.Cause == engine.ByLifetime:
		return fmt.Sprintf("⏸ %s  suspended (deadline)", id)
	case kind == engine.EventSuspended:
		return fmt.Sprintf("⏸ %s  suspended (idle)", id)
	case kind == engine.EventResumed && byRequest:
		return "▶ ResumeMicrovm  " + id
	case kind == engine.EventResumed:
		return fmt.Sprintf("▶ %s  resumed (traffic)", id)
	case kind == engine.EventTrouble:
		return fmt.Sprintf("! %s  %v", id, event.Err)
	case kind == engine.EventTerminated:
		return describeEnd(vm, event)
	default:
		return ""
	}
}

func describeLimit(vm *engine.MicroVM) string {
	switch {
	case vm.SuspendAtDeadline:
		return "suspends at its deadline"
	case vm.MaxSuspended > 0:
		return fmt.Sprintf("terminates after %.0fs", vm.Lifetime.Seconds())
	case vm.Idle == nil:
		return "runs until terminated"
	default:
		return fmt.Sprintf("terminates after %.0fs idle", (vm.Idle.MaxIdle + vm.Idle.MaxSuspended).Seconds())
	}
}

func describeEnd(vm *engine.MicroVM, event engine.Event) string {
	id := shortID(vm.ID, vm.Name)
	switch event.Cause {
	case engine.ByRequest:
		return "✕ TerminateMicrovm  " + id
	case engine.ByIdleness:
		if vm.MaxSuspended > 0 {
			return fmt.Sprintf("✕ %s  terminated (suspended for longer than %.0f days)", id, vm.MaxSuspended.Hours()/24)
		}
		return fmt.Sprintf("✕ %s  terminated (idle)", id)
	case engine.ByLifetime:
		return fmt.Sprintf("✕ %s  terminated (maximum duration)", id)
	}
	why := event.Err
	if why == nil {
		why = errors.New(vm.Status().Reason)
	}
	return fmt.Sprintf("✕ %s terminated — %v", id, why)
}

// shortID adds the name, if there is one.
func shortID(id, name string) string {
	id = strings.TrimPrefix(id, "microvm-")[:8]
	if name == "" {
		return id
	}
	return id + " (" + name + ")"
}
