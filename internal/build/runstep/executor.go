//go:build linux

// Package runstep runs the RUN steps of a build, each under its own gVisor, whose network ends in an egress gateway.
//
// The calling process must be the first of its PID namespace, so that it inherits
// gVisor's processes, and must have a mount namespace of its own.
package runstep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/buildkit/executor"
	resources "github.com/moby/buildkit/executor/resources/types"
	"github.com/moby/buildkit/identity"
	"github.com/moby/buildkit/solver/pb"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
)

// Executor is BuildKit's [executor.Executor], as far as Dockerfiles use it.
type Executor struct {
	// Runsc is the absolute path of sandpit-runsc.
	Runsc string
	// Dir holds a directory for each running step.
	Dir     string
	Network egress.Access
	// DiskBytes is how much one step may write. Zero means no limit.
	DiskBytes int64
}

// A Failure is a step that could not start, or that ended badly.
type Failure struct {
	// Err is why the command did not run to its end. It is nil if it did.
	Err error
	// ExitCode is 128 plus the signal's number for a command that was killed.
	ExitCode int
	// UID and GID are who ran the command.
	UID, GID uint32
	// Output is the end of what the step wrote, as it wrote it.
	Output string
	// Mismatch, unless empty, says which of its programs is for another processor.
	Mismatch string
}

func (f *Failure) Error() string {
	if f.Err != nil {
		return f.Err.Error()
	}
	return fmt.Sprintf("exit code %d", f.ExitCode)
}

func (f *Failure) Unwrap() error { return f.Err }

// Run runs one step and returns when none of its processes is left.
func (e *Executor) Run(ctx context.Context, _ string, root executor.Mount, mounts []executor.Mount,
	process executor.ProcessInfo, started chan<- struct{},
) (_ resources.Recorder, err error) {
	meta := process.Meta
	if meta.NetMode == pb.NetMode_HOST || meta.SecurityMode != pb.SecurityMode_SANDBOX {
		return nil, errors.New("a step cannot leave its sandbox")
	}
	if started != nil {
		return nil, errors.ErrUnsupported
	}

	id := identity.NewID()
	b := &bundle{dir: filepath.Join(e.Dir, id), caPEM: e.Network.Grant.Authority.RootPEM()}
	defer func() { err = errors.Join(err, b.remove()) }()
	spec, err := b.prepare(ctx, root, mounts, meta)
	if err != nil {
		return nil, err
	}

	output := &tail{next: process.Stdout}
	ctr := &container{runsc: e.Runsc, id: id, dir: b.dir, online: meta.NetMode != pb.NetMode_NONE}
	code, err := e.runContainer(ctx, ctr, output)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err == nil && code == 0 {
		return nil, nil
	}
	user := spec.Process.User
	failure := &Failure{Err: err, ExitCode: code, UID: user.UID, GID: user.GID, Output: output.String()}
	failure.Mismatch = findMismatch(spec, failure)
	return nil, failure
}

// Exec is for frontends that debug a step, which the Dockerfile frontend does not.
func (*Executor) Exec(context.Context, string, executor.ProcessInfo) error {
	return errors.ErrUnsupported
}

func (e *Executor) runContainer(ctx context.Context, ctr *container, output io.Writer) (exitCode int, _ error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(output, reader) // a tail never fails
	}()
	defer func() { <-drained }()

	err = ctr.create(ctx, writer)
	writer.Close()
	if err != nil {
		// Whatever runsc left running would hold the pipe open. A second is enough to read what is in it.
		return 0, errors.Join(err, reader.SetReadDeadline(time.Now().Add(time.Second)))
	}
	defer ctr.destroy()

	if ctr.online {
		disconnect, err := e.connect(ctx, ctr, output)
		if err != nil {
			return 0, err
		}
		defer disconnect()
	}
	if err := ctr.start(ctx); err != nil {
		return 0, err
	}
	ctx, cancel := limitDisk(ctx, ctr, e.DiskBytes)
	defer cancel(nil)
	return ctr.wait(ctx)
}

// connect gives a container its gateway, whose refusals join the step's output.
func (e *Executor) connect(ctx context.Context, ctr *container, output io.Writer) (disconnect func(), err error) {
	guestEnd, gatewayEnd, err := egress.NewLink()
	if err != nil {
		return nil, err
	}
	defer guestEnd.Close()
	gateway, err := egress.NewGateway(gatewayEnd, e.Network.Policy, func(refusal rules.Refusal) {
		fmt.Fprintln(output, "sandpit:", refusal)
	})
	if err != nil {
		return nil, err
	}
	if err := ctr.control().AttachLink(ctx, guestEnd); err != nil {
		gateway.Close()
		return nil, err
	}
	gateway.Open(nil, e.Network.Grant)
	return gateway.Close, nil
}
