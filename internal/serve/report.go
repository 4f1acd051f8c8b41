package serve

import (
	"log/slog"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/console"
)

// reporter implements [observer.Reporter]. What guests and builds print is in the log store.
type reporter struct {
	log *slog.Logger
	// plain is nil if every line must be JSON.
	plain *console.Console
}

func newReporter(out *console.Console, format string) reporter {
	if format == "json" {
		return reporter{log: slog.New(slog.NewJSONHandler(out, nil))}
	}
	return reporter{slog.New(slog.NewTextHandler(out, nil)), out}
}

func (r reporter) ready(url, domain, dashboard string) {
	if r.plain == nil {
		r.log.Info("ready", "endpoint", url, "domain", domain, "dashboard", dashboard)
		return
	}
	r.plain.Printf("Endpoint   %s   MicroVMs are hosts under %s, on the same port", url, domain)
	r.plain.Printf("Dashboard  %s", dashboard)
	r.plain.Printf(console.ReadyLine)
}

func (r reporter) stopped(left, terminated int) {
	if r.plain == nil {
		r.log.Info("stopped", "left", left, "terminated", terminated)
		return
	}
	if left > 0 {
		r.plain.Printf("MicroVMs run on (%d), and the next `sandpit serve` takes them over. --terminate-on-stop ends them instead.", left)
	}
	r.plain.Stopped(terminated)
}

var eventNames = map[engine.EventKind]string{
	engine.EventLaunched: "launched", engine.EventStarted: "running", engine.EventSuspended: "suspended",
	engine.EventResumed: "resumed", engine.EventTrouble: "in trouble", engine.EventTerminated: "terminated",
}

func (r reporter) Event(vm *engine.MicroVM, event engine.Event) {
	log := r.log.With("microvm", vm.ID, "image", vm.Version.Name)
	if event.Kind == engine.EventTerminated {
		log = log.With("reason", vm.Status().Reason)
	}
	if event.Err != nil {
		log = log.With("error", event.Err)
	}
	log.Info("MicroVM " + eventNames[event.Kind])
}

func (reporter) Output(*engine.MicroVM, runtime.Line) {}
func (reporter) BuildOutput(runtime.Line)             {}
func (r reporter) Notice(text string)                 { r.log.Info(text) }
func (r reporter) Warning(text string)                { r.log.Warn(text) }
