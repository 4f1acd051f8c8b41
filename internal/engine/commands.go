package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

func newCommandID() string { return "cmd-" + strings.ToLower(rand.Text()[:12]) }

// ask makes one request, which wakes the MicroVM if its policy allows.
func (vm *MicroVM) ask(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	defer vm.AwaitAnswer()()
	// Input belongs to a command that is under way, and so outlasts a suspend as its output does.
	s := &session{vm: vm, manner: manner{wakes: true, waits: request.Action == guest.Write || request.Action == guest.Resize}}
	defer s.close()
	request.Token = rand.Text()
	return s.do(ctx, request)
}

// StartCommand starts a detached command.
func (vm *MicroVM) StartCommand(ctx context.Context, command guest.Command) (guest.CommandStatus, error) {
	id := newCommandID()
	reply, err := vm.ask(ctx, guest.CommandRequest{Action: guest.Start, ID: id, Command: &command})
	reply.Status.ID = id // not the guest's word, since it is printed and audited
	return reply.Status, err
}

// Commands lists those that run, and the latest detached ones that have ended.
func (vm *MicroVM) Commands(ctx context.Context) ([]guest.CommandStatus, error) {
	reply, err := vm.ask(ctx, guest.CommandRequest{Action: guest.List})
	return reply.Commands, err
}

// SignalCommand signals a command's process group.
func (vm *MicroVM) SignalCommand(ctx context.Context, id string, signal int) error {
	_, err := vm.ask(ctx, guest.CommandRequest{Action: guest.Signal, ID: id, Signal: signal})
	return err
}

// ResizeCommand sets the size of a command's terminal.
func (vm *MicroVM) ResizeCommand(ctx context.Context, id string, size guest.TerminalSize) error {
	_, err := vm.ask(ctx, guest.CommandRequest{Action: guest.Resize, ID: id, Size: size})
	return err
}

// WriteCommand adds to a command's stdin and, with end, closes it. It waits while the command does not read.
func (vm *MicroVM) WriteCommand(ctx context.Context, id string, input []byte, end bool) error {
	for {
		n := min(len(input), guest.MaxChunkBytes)
		_, err := vm.ask(ctx, guest.CommandRequest{Action: guest.Write, ID: id, Input: input[:n], EndInput: end && n == len(input)})
		if input = input[n:]; err != nil || len(input) == 0 {
			return err
		}
	}
}

// Attachment reads a command's output, with no byte lost or repeated across a
// suspend or a fork. The command waits rather than outrun it. It must be closed.
type Attachment struct {
	// Status is the latest.
	Status guest.CommandStatus
	// Offset is how far it has read.
	Offset int64

	session    session
	id, reader string
	// owner says that the command ends with the attachment.
	owner    bool
	answered func()
}

// Exec starts a command that is killed, if it still runs, when the attachment is closed.
func (vm *MicroVM) Exec(ctx context.Context, command guest.Command) (*Attachment, error) {
	return vm.attach(ctx, guest.CommandRequest{Action: guest.Start, ID: newCommandID(), Command: &command})
}

// Attach reads a command's output from an offset.
func (vm *MicroVM) Attach(ctx context.Context, id string, offset int64) (*Attachment, error) {
	return vm.attach(ctx, guest.CommandRequest{Action: guest.Read, ID: id, Offset: offset})
}

func (vm *MicroVM) attach(ctx context.Context, request guest.CommandRequest) (*Attachment, error) {
	request.Reader = vm.ID + "/" + rand.Text()
	a := &Attachment{
		Offset: request.Offset, session: session{vm: vm, manner: manner{wakes: true}},
		id: request.ID, reader: request.Reader, owner: request.Action == guest.Start, answered: vm.AwaitAnswer(),
	}
	reply, err := a.session.do(ctx, request)
	if err != nil {
		a.Close()
		return nil, err
	}
	a.Status, a.Status.ID = reply.Status, a.id
	return a, nil
}

// Done reports whether the command has ended, and all its output has been read.
func (a *Attachment) Done() bool { return a.Status.Ended && a.Offset >= a.Status.OutputBytes }

// Next waits for more output, or the end. It also says how many bytes before that are no longer kept.
// If ctx ends, Next may be called again.
func (a *Attachment) Next(ctx context.Context) (output []guest.Chunk, dropped int64, err error) {
	reply, err := a.session.do(ctx, guest.CommandRequest{Action: guest.Read, ID: a.id, Reader: a.reader, Offset: a.Offset, Wait: true})
	if err != nil {
		return nil, 0, err
	}
	if ctx.Err() != nil {
		a.session.close() // as ctx may have done already
	}
	output = slices.DeleteFunc(reply.Output, func(chunk guest.Chunk) bool { return len(chunk.Data) == 0 })
	dropped = max(reply.Offset-a.Offset, 0)
	a.Status, a.Status.ID, a.Offset = reply.Status, a.id, a.Offset+dropped
	for _, chunk := range output {
		a.Offset += int64(len(chunk.Data))
	}
	if len(output) == 0 && !a.Done() {
		return nil, 0, errors.New("the MicroVM's init gave neither output nor an exit code")
	}
	return output, dropped, nil
}

// Close lets go of the command. If the MicroVM is suspended, that is done when it next runs.
func (a *Attachment) Close() {
	a.answered()
	if !a.session.begun {
		return
	}
	request := guest.CommandRequest{Action: guest.Release, ID: a.id, Reader: a.reader}
	if a.owner {
		request.Action = guest.Forget
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		defer a.session.close()
		_, _ = a.session.do(a.session.vm.working, request) // it fails if there is nothing left to let go of
	}()
	select { // so that the caller's next request usually finds it done
	case <-closed:
	case <-time.After(reconnectInterval):
	}
}

// inheritCommands lets a copy's commands run on without those who read the original's.
func (vm *MicroVM) inheritCommands() {
	s := &session{vm: vm, manner: manner{waits: true}}
	defer s.close()
	_, _ = s.do(vm.working, guest.CommandRequest{Action: guest.Inherit, Reader: vm.ID}) // the init gives up on them in time anyway
}

// isIdle also asks the guest, which alone knows of detached commands. It is for the MicroVM's own goroutine.
func (vm *MicroVM) isIdle() bool {
	if vm.idleFor() < vm.Idle.MaxIdle {
		return false
	}
	ctx, cancel := context.WithTimeout(vm.working, askTimeout)
	defer cancel()
	if conn, err := vm.guest.Commands(ctx); err == nil {
		defer conn.Close()
		reply, err := conn.Do(ctx, guest.CommandRequest{Action: guest.List})
		if err == nil && reply.QuietFor != nil {
			seen, ran := vm.lastActive.Load(), int64(time.Since(vm.StartedAt)-max(*reply.QuietFor, 0))
			vm.lastActive.CompareAndSwap(seen, max(seen, ran))
		}
	}
	return vm.idleFor() >= vm.Idle.MaxIdle
}
