package backup

import (
	"context"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// interruptible is a reader or a writer that gives up when ctx ends, though its
// call may never return, as with a stalled pipe. The buffer is then still in use.
type interruptible struct {
	ctx  context.Context
	call func([]byte) (int, error)
}

func (i interruptible) Read(p []byte) (int, error)  { return i.do(p) }
func (i interruptible) Write(p []byte) (int, error) { return i.do(p) }

func (i interruptible) do(p []byte) (int, error) {
	if i.ctx.Err() != nil {
		return 0, context.Cause(i.ctx)
	}
	return bounded.WaitFor(i.ctx, func() (int, error) { return i.call(p) })
}
