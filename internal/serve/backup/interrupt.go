package backup

import (
	"context"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// interruptible is a reader or writer that returns when ctx ends, even if its call is stuck on a stalled pipe. That call may
// then still be using the buffer.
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
