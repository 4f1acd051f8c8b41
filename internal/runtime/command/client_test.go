package command_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/testkit"
)

// transport is a guest that answers each request with answer. It is its own connection.
type transport struct {
	answer   func(guest.CommandRequest) (guest.CommandReply, error)
	cut      chan struct{}
	modes    []command.Mode
	requests []guest.CommandRequest
	awake    int
}

func (tr *transport) Do(_ context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	tr.requests = append(tr.requests, request)
	return tr.answer(request)
}

func (*transport) Close() error { return nil }

func (tr *transport) client() command.Client {
	return command.Client{
		Name: "guest",
		Connect: func(_ context.Context, mode command.Mode) (runtime.Commands, <-chan struct{}, error) {
			tr.modes, tr.cut = append(tr.modes, mode), make(chan struct{})
			return tr, tr.cut, nil
		},
		KeepAwake: func() func() {
			tr.awake++
			return func() { tr.awake-- }
		},
	}
}

func TestOutputIsReadOnceAcrossCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const printed = "abc"
		tr := &transport{}
		tr.answer = func(request guest.CommandRequest) (guest.CommandReply, error) {
			if len(tr.requests)%2 == 1 {
				close(tr.cut)
				return guest.CommandReply{}, runtime.ErrCut
			}
			reply := guest.CommandReply{Offset: request.Offset, Status: guest.CommandStatus{Ended: true, OutputBytes: int64(len(printed))}}
			reply.Output = []guest.Chunk{{Data: []byte{printed[request.Offset]}}}
			return reply, nil
		}
		reader, got := testkit.Must(tr.client().Exec(t.Context(), guest.Command{}))(t), ""
		for !reader.Done() {
			output, _, err := reader.Next(t.Context())
			testkit.Check(t, err)
			got += string(output[0].Data)
		}
		reader.Close()
		if last := tr.requests[len(tr.requests)-1]; got != printed || last.Action != guest.Forget || tr.awake != 0 {
			t.Errorf("read %q, ended with %+v, and kept it awake %d times", got, last, tr.awake)
		}
		if tr.modes[0] != command.NewCall || slices.ContainsFunc(tr.modes[1:], func(m command.Mode) bool { return m != command.Reconnect }) {
			t.Errorf("only the first connection may resume the guest, but the modes were %v", tr.modes)
		}
	})
}

func TestAnUnexplainedCutIsRetriedWithOneTokenForALimitedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := &transport{answer: func(guest.CommandRequest) (guest.CommandReply, error) { return guest.CommandReply{}, runtime.ErrCut }}
		began := time.Now()
		err := tr.client().Write(t.Context(), "id", []byte("input"), true)
		if !errors.Is(err, runtime.ErrCut) || time.Since(began) != command.CutTimeout || tr.modes[0] != command.Input {
			t.Errorf("got %v after %s, in mode %d", err, time.Since(began), tr.modes[0])
		}
		if first, last := tr.requests[0], tr.requests[len(tr.requests)-1]; first.Token == "" || first.Token != last.Token {
			t.Errorf("the tokens were %q and %q", first.Token, last.Token)
		}
	})
}
