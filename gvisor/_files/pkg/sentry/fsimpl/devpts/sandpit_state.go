package devpts

// This file puts terminals into snapshots. For upstream's types, such code is generated.

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"
)

func init() {
	state.RegisterStruct((*pty)(nil))
	state.RegisterStruct((*masterFile)(nil))
	state.RegisterStruct((*replicaFile)(nil))
}

type savedField struct {
	name    string
	pointer any
}

// saved lists every field but those that are zero between calls: a snapshot interrupts each call first.
func (p *pty) saved() []savedField {
	return []savedField{
		{"TTYOperations", &p.TTYOperations}, {"tty", &p.tty}, {"master", &p.master}, {"replica", &p.replica},
		{"termios", &p.termios}, {"size", &p.size},
		{"backlog", &p.backlog}, {"scanned", &p.scanned},
		{"input", &p.input}, {"lines", &p.lines}, {"finished", &p.finished},
		{"literalNext", &p.literalNext}, {"printingErased", &p.printingErased},
		{"output", &p.output}, {"echoes", &p.echoes},
		{"column", &p.column}, {"lineColumn", &p.lineColumn}, {"echoColumn", &p.echoColumn},
		{"stopped", &p.stopped}, {"suspended", &p.suspended}, {"masterSuspended", &p.masterSuspended},
		{"packetMode", &p.packetMode}, {"packetStatus", &p.packetStatus},
		{"locked", &p.locked}, {"exclusive", &p.exclusive},
		{"replicas", &p.replicas}, {"replicaClosed", &p.replicaClosed}, {"masterClosed", &p.masterClosed},
	}
}

func (*pty) StateTypeName() string { return "pkg/sentry/fsimpl/devpts.pty" }

func (*pty) StateFields() (names []string) {
	for _, field := range new(pty).saved() {
		names = append(names, field.name)
	}
	return names
}

func (p *pty) StateSave(sink state.Sink) {
	for slot, field := range p.saved() {
		sink.Save(slot, field.pointer)
	}
}

func (p *pty) StateLoad(_ context.Context, source state.Source) {
	for slot, field := range p.saved() {
		source.Load(slot, field.pointer)
	}
}

func (*masterFile) StateTypeName() string       { return "pkg/sentry/fsimpl/devpts.masterFile" }
func (*masterFile) StateFields() []string       { return []string{"masterFileDescription"} }
func (f *masterFile) StateSave(sink state.Sink) { sink.Save(0, &f.masterFileDescription) }
func (f *masterFile) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &f.masterFileDescription)
}

func (*replicaFile) StateTypeName() string       { return "pkg/sentry/fsimpl/devpts.replicaFile" }
func (*replicaFile) StateFields() []string       { return []string{"replicaFileDescription"} }
func (f *replicaFile) StateSave(sink state.Sink) { sink.Save(0, &f.replicaFileDescription) }
func (f *replicaFile) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &f.replicaFileDescription)
}
