package vfs

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/usermem"
)

// ioStep is the most memory that a read or a write can take after its process has been killed.
// It is more than any pipe or socket holds, so only files and devices ever fill a step.
const ioStep = 16 << 20

// inSteps moves a large buffer piece by piece, and gives up once the process has been killed.
func inSteps(ctx context.Context, buffer usermem.IOSequence, move func(piece usermem.IOSequence, done int64) (int64, error)) (done int64, err error) {
	for {
		n, err := move(buffer.TakeFirst(ioStep), done)
		done, buffer = done+n, buffer.DropFirst64(n)
		if err != nil || n < ioStep || buffer.NumBytes() == 0 {
			return done, err
		}
		if ctx.Killed() {
			return done, linuxerr.ErrInterrupted
		}
	}
}
