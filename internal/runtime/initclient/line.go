package initclient

import (
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
)

var streams = map[guest.Kind]runtime.Stream{
	guest.Stdout:      runtime.Stdout,
	guest.Stderr:      runtime.Stderr,
	guest.Notice:      runtime.Sandpit,
	guest.OutOfMemory: runtime.Sandpit,
}

// Line converts any record but the exit code.
func Line(record guest.Record) runtime.Line {
	return runtime.Line{Stream: streams[record.Kind], Text: string(record.Text)}
}
