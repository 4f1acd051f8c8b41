package observer

import (
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// BuildStream is the builder's progress.
const BuildStream runtime.Stream = "build"

// Event takes an event of a MicroVM.
func (o *Observer) Event(vm *engine.MicroVM, event engine.Event) {
	shown := event
	if o.Hosted {
		shown.Err = withoutCause(event.Err)
	}
	if shown.Err != nil {
		o.LogNotice(logSource(vm), vm.ID, shown.Err.Error()+"\n"+shown.Advice)
	}
	if o.backlogs.reset(vm) {
		o.Reporter.Warning("the last lines of " + vm.ID + " were neither counted by its filters nor shown, since that took too long; `sandpit logs` has those that were kept")
	}
	o.counter.Record(vm.Version.ARN, vm.Owner.ID, vm.ID, monitor.EventMoment(shown))
	o.Reporter.Event(vm, event)
}

// Hook takes a hook that a MicroVM has been sent.
func (o *Observer) Hook(vm *engine.MicroVM, call engine.HookCall) {
	o.counter.Record(vm.Version.ARN, vm.Owner.ID, vm.ID, monitor.HookMoment(call))
}

// withoutCause is for what any key can read, which must not name the host's files.
func withoutCause(err error) error {
	explained, ok := errors.AsType[*fault.Error](err)
	switch {
	case !ok || explained.Cause == nil:
		return err
	case errors.Is(err, syscall.ENOSPC):
		return errors.New(explained.Message + ": the server's disk is full")
	default:
		return errors.New(explained.Message + "; the server's log says why")
	}
}

// Output takes a line that a MicroVM has printed.
func (o *Observer) Output(vm *engine.MicroVM, line runtime.Line) {
	source, stopping := logSource(vm), o.backlogs.isStopping(vm.Status().State)
	if line.Refusal != nil {
		o.counter.Refused(time.Now(), vm.Version.ARN, vm.ID, *line.Refusal)
	}
	if source != "" {
		o.store(vm.Version.ARN, source, vm.ID, line, !stopping)
	}
	o.backlogs.within(vm, stopping, func() {
		if source != "" {
			o.count(vm.Version.ARN, line)
		}
		o.Reporter.Output(vm, line)
	})
}

// count leaves out our own lines, which a filter on AWS would never see.
func (o *Observer) count(imageARN string, line runtime.Line) {
	if line.Stream != runtime.Sandpit {
		o.counter.Count(imageARN, line.Text)
	}
}

// store queues a line. With mayWait, it slows the caller to the pace of the log store.
func (o *Observer) store(imageARN, source, microVM string, line runtime.Line, mayWait bool) {
	write := o.writer.WriteNow
	if mayWait {
		write = o.writer.Write
	}
	queued := write(logs.Line{Source: source, Time: time.Now(), MicroVM: microVM, Stream: string(line.Stream), Text: line.Text})
	if !queued {
		o.counter.Dropped(imageARN, 1)
	}
}

func logSource(vm *engine.MicroVM) string {
	if vm.LogsDisabled {
		return ""
	}
	return vm.Version.LogSource
}

// BuildOutput takes a line of a build, or of its app.
func (o *Observer) BuildOutput(source string, line runtime.Line) {
	o.log(source, "", line)
	o.Reporter.BuildOutput(line)
}

// log takes a line of a build, or a notice. It does nothing for an empty source.
func (o *Observer) log(source, microVM string, line runtime.Line) {
	if source == "" {
		return
	}
	imageARN := o.counter.ImageOf(source)
	if line.Refusal != nil {
		o.counter.Refused(time.Now(), imageARN, microVM, *line.Refusal)
	}
	isBuild := microVM == "" // the notice of a MicroVM's event must not hold that up
	o.store(imageARN, source, microVM, line, isBuild)
	o.count(imageARN, line)
}

// LogNotice adds sandpit's own message to the log of a MicroVM or, if that is empty, of a build.
func (o *Observer) LogNotice(source, microVM, text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		o.log(source, microVM, runtime.Line{Stream: runtime.Sandpit, Text: line})
	}
}
