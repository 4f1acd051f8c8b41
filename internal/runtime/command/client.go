// Package command runs commands in a guest, through its init. It needs only a way to connect.
//
// Every request is safe to repeat, and output is read by offset. So when a suspend or
// a fork cuts the connection, the client connects again and no byte is lost or repeated.
package command

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// Mode tells a ConnectFunc what to do about a guest that is suspended.
type Mode int

const (
	// NewCall resumes the guest if that is allowed, and otherwise fails.
	NewCall Mode = iota
	// Input resumes it if that is allowed, and otherwise waits, as the output of the same command does.
	Input
	// Reconnect only waits. A call that has begun must not undo a suspend that was asked for since.
	Reconnect
)

// ConnectFunc opens a connection to the init. The channel is closed before that connection is cut on purpose.
// If the guest was running but the connection failed, the channel comes with the error. An error that matches [runtime.ErrCut] is retried.
type ConnectFunc func(context.Context, Mode) (conn runtime.Commands, cut <-chan struct{}, err error)

// Client is safe for concurrent use. All of its fields are required.
type Client struct {
	// Name tells this guest's readers from those of the guest that it was copied from.
	Name    string
	Connect ConnectFunc
	// KeepAwake is called when a call or a Reader begins, and release when it ends.
	KeepAwake func() (release func())
}

func newID() string { return "cmd-" + strings.ToLower(rand.Text()[:12]) }

// call makes one request, on a connection of its own.
func (c Client) call(ctx context.Context, mode Mode, request guest.CommandRequest) (guest.CommandReply, error) {
	defer c.KeepAwake()()
	s := session{connect: c.Connect, mode: mode}
	defer s.close()
	request.Token = rand.Text()
	return s.do(ctx, request)
}

// Start starts a detached command.
func (c Client) Start(ctx context.Context, command guest.Command) (guest.CommandStatus, error) {
	id := newID()
	reply, err := c.call(ctx, NewCall, guest.CommandRequest{Action: guest.Start, ID: id, Command: &command})
	reply.Status.ID = id // the guest's own answer is not trusted, since the id is printed and audited
	return reply.Status, err
}

// List returns the commands that run, and the latest detached ones that have ended.
func (c Client) List(ctx context.Context) ([]guest.CommandStatus, error) {
	reply, err := c.call(ctx, NewCall, guest.CommandRequest{Action: guest.List})
	return reply.Commands, err
}

// Status returns that of one command, and with wait only once it has ended.
func (c Client) Status(ctx context.Context, id string, wait bool) (guest.CommandStatus, error) {
	reply, err := c.call(ctx, NewCall, guest.CommandRequest{Action: guest.Read, ID: id, Offset: math.MaxInt64, Wait: wait})
	return reply.Status, err
}

// Signal signals a command's process group, or its process alone if it came from Spawn.
func (c Client) Signal(ctx context.Context, id string, signal int) error {
	_, err := c.call(ctx, NewCall, guest.CommandRequest{Action: guest.Signal, ID: id, Signal: signal})
	return err
}

// Resize sets the size of a command's terminal.
func (c Client) Resize(ctx context.Context, id string, size guest.TerminalSize) error {
	_, err := c.call(ctx, Input, guest.CommandRequest{Action: guest.Resize, ID: id, Size: size})
	return err
}

// Write adds to a command's stdin and, with end, closes it. It waits while the command does not read.
func (c Client) Write(ctx context.Context, id string, input []byte, end bool) error {
	for {
		n := min(len(input), guest.MaxChunkBytes)
		_, err := c.call(ctx, Input, guest.CommandRequest{Action: guest.Write, ID: id, Input: input[:n], EndInput: end && n == len(input)})
		input = input[n:]
		if err != nil || len(input) == 0 {
			return err
		}
	}
}

// Reader reads a command's output. The command waits if it gets too far ahead, so a Reader must be closed.
type Reader struct {
	// Status is the latest.
	Status guest.CommandStatus
	// Offset is how far it has read.
	Offset int64

	session  session
	id, name string
	// owner says that the command ends with the reader.
	owner   bool
	release func()
}

// Exec starts a command that is killed, if it still runs, when the reader is closed.
func (c Client) Exec(ctx context.Context, command guest.Command) (*Reader, error) {
	return c.attach(ctx, guest.CommandRequest{Action: guest.Start, ID: newID(), Command: &command})
}

// Spawn starts a command that outlives its reader: see [guest.Spawn].
func (c Client) Spawn(ctx context.Context, command guest.Command) (*Reader, error) {
	r, err := c.attach(ctx, guest.CommandRequest{Action: guest.Spawn, ID: newID(), Command: &command})
	if failure, ok := errors.AsType[*guest.Failure](err); ok && failure.Missing == guest.MissingCommand { // it did not know the action
		return nil, guest.OldInit("run E2B's commands")
	}
	return r, err
}

// Attach reads a command's output from an offset.
func (c Client) Attach(ctx context.Context, id string, offset int64) (*Reader, error) {
	return c.attach(ctx, guest.CommandRequest{Action: guest.Read, ID: id, Offset: offset})
}

func (c Client) attach(ctx context.Context, request guest.CommandRequest) (*Reader, error) {
	request.Reader = c.Name + "/" + rand.Text()
	r := &Reader{
		Offset: request.Offset, session: session{connect: c.Connect, mode: NewCall},
		id: request.ID, name: request.Reader, owner: request.Action == guest.Start, release: c.KeepAwake(),
	}
	reply, err := r.session.do(ctx, request)
	if err != nil {
		r.Close()
		return nil, err
	}
	r.Status, r.Status.ID = reply.Status, r.id
	return r, nil
}

// Done reports whether the command has ended, and all its output has been read.
func (r *Reader) Done() bool { return r.Status.Ended && r.Offset >= r.Status.OutputBytes }

// Next waits for more output, or the end. It also says how many bytes before that are no longer kept.
// If ctx ends, Next may be called again.
func (r *Reader) Next(ctx context.Context) (output []guest.Chunk, dropped int64, err error) {
	reply, err := r.session.do(ctx, guest.CommandRequest{Action: guest.Read, ID: r.id, Reader: r.name, Offset: r.Offset, Wait: true})
	if err != nil {
		return nil, 0, err
	}
	if ctx.Err() != nil {
		r.session.close() // as ctx may have done already
	}
	output = slices.DeleteFunc(reply.Output, func(chunk guest.Chunk) bool { return len(chunk.Data) == 0 })
	dropped = max(reply.Offset-r.Offset, 0)
	r.Status, r.Status.ID, r.Offset = reply.Status, r.id, r.Offset+dropped
	for _, chunk := range output {
		r.Offset += int64(len(chunk.Data))
	}
	if len(output) == 0 && !r.Done() {
		return nil, 0, errors.New("the MicroVM's init gave neither output nor an exit code")
	}
	return output, dropped, nil
}

// Close lets go of the command. If the guest is suspended, that is done when it next runs.
func (r *Reader) Close() {
	r.release()
	if r.session.mode != Reconnect { // it becomes that once the guest has been reached
		return
	}
	request := guest.CommandRequest{Action: guest.Release, ID: r.id, Reader: r.name}
	if r.owner {
		request.Action = guest.Forget
	}
	bounded.WaitAtMost(reconnectInterval, func() { // the caller's next request usually finds it done
		defer r.session.close()
		_, _ = r.session.do(context.Background(), request) // it fails if there is nothing left to let go of
	})
}

// Inherit lets the commands in a copy of a guest run on without the original's readers.
func (c Client) Inherit(ctx context.Context) {
	s := session{connect: c.Connect, mode: Reconnect}
	defer s.close()
	_, _ = s.do(ctx, guest.CommandRequest{Action: guest.Inherit, Reader: c.Name}) // the init gives up on those readers in time anyway
}
