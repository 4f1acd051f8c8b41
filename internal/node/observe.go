package node

import (
	"errors"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// BuildStream is the builder's progress.
const BuildStream runtime.Stream = "build"

func (p *Node) observe(vm *engine.MicroVM, event engine.Event) {
	shown := event
	if p.options.Hosted {
		shown.Err = withoutCause(event.Err)
	}
	if shown.Err != nil {
		p.keepNotice(logSource(vm), vm.ID, shown.Err.Error()+"\n"+shown.Advice)
	}
	if p.backlogs.settle(vm) {
		p.options.Reporter.Warning("the last lines of " + vm.ID + " were neither counted by its filters nor shown, since that took too long; `sandpit logs` has those that were kept")
	}
	p.Monitor.Event(vm, shown)
	p.options.Reporter.Event(vm, event)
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

func (p *Node) print(vm *engine.MicroVM, line runtime.Line) {
	p.follower.before(vm.Version)
	source, stopping := logSource(vm), p.backlogs.isStopping(vm.Status().State)
	if line.Refusal != nil {
		p.Monitor.Refused(vm.Version.ARN, vm.ID, *line.Refusal)
	}
	if source != "" {
		p.store(vm.Version.ARN, source, vm.ID, line, !stopping)
	}
	p.backlogs.within(vm, stopping, func() {
		if source != "" {
			p.count(vm.Version.ARN, line)
		}
		p.options.Reporter.Output(vm, line)
	})
}

// count leaves out our own lines, which a filter on AWS would never see.
func (p *Node) count(imageARN string, line runtime.Line) {
	if line.Stream != runtime.Platform {
		p.Monitor.Count(imageARN, line.Text)
	}
}

// store queues a line. With mayWait, it slows the caller to the pace of the log store.
func (p *Node) store(imageARN, source, microVM string, line runtime.Line, mayWait bool) {
	write := p.logs.WriteNow
	if mayWait {
		write = p.logs.Write
	}
	queued := write(logs.Line{Source: source, Time: time.Now(), MicroVM: microVM, Stream: string(line.Stream), Text: line.Text})
	if !queued {
		p.Monitor.Dropped(imageARN)
	}
}

// Metrics returns the handler of /metrics, which lets anyone in.
func (p *Node) Metrics() http.Handler { return p.Monitor.Metrics(p.Engine.List) }

func logSource(vm *engine.MicroVM) string {
	if vm.LogsDisabled {
		return ""
	}
	return vm.Version.LogSource
}

// keep takes a line of a build, or a notice. It does nothing for an empty source.
func (p *Node) keep(source, microVM string, line runtime.Line) {
	if source == "" {
		return
	}
	imageARN := p.Monitor.ImageOf(source)
	if line.Refusal != nil {
		p.Monitor.Refused(imageARN, microVM, *line.Refusal)
	}
	isBuild := microVM == "" // the notice of a MicroVM's event must not hold that up
	p.store(imageARN, source, microVM, line, isBuild)
	p.count(imageARN, line)
}

func (p *Node) keepNotice(source, microVM, text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		p.keep(source, microVM, runtime.Line{Stream: runtime.Platform, Text: line})
	}
}
