package stream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
)

// outcome waits for the worker's last note.
func (l *link) outcome() error {
	last, err := l.receive()
	if err == nil && !last.Done {
		return errMalformed
	}
	return cmp.Or(err, last.Error.Err())
}

// CallFiles is [engine.MicroVM.CallFiles].
func (c Client) CallFiles(ctx context.Context, request guest.FileRequest, sink tree.Sink) error {
	l, first, err := c.begin(ctx, call{Kind: filesCall, Wait: Wait{Resume: true}, Files: request})
	if err != nil {
		return err
	}
	defer l.close()
	if first.Done {
		return nil
	}
	defer l.until(ctx)()
	// A stream of package tree makes any failure the guest's. The outcome that follows has the real one.
	outcome := sync.OnceValue(l.outcome)
	explain := func(err error) error {
		if _, ok := errors.AsType[*guest.Failure](err); ok {
			return cmp.Or(outcome(), err)
		}
		return err
	}
	var refusal error
	err = tree.Receive(l)(func(entry tree.Entry, content io.Reader) error {
		refusal = sink(entry, explainedReader{content, explain})
		return refusal
	})
	if refusal == nil {
		err = explain(err)
	}
	return callersFault(ctx, err)
}

type explainedReader struct {
	io.Reader
	explain func(error) error
}

func (r explainedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	return n, r.explain(err)
}

func (s served) callFiles(request guest.FileRequest) error {
	var outcome error
	w := &beginningWriter{link: s.link}
	_ = tree.Send(w, func(sink tree.Sink) error { // its own errors are the link's
		outcome = s.vm.CallFiles(s.ctx, request, func(entry tree.Entry, content io.Reader) error {
			w.begin()
			return sink(entry, content)
		})
		return outcome
	})
	return s.explainCut(outcome)
}

// beginningWriter drops the stream of a call that has no entry, since its outcome says everything.
type beginningWriter struct {
	link  *link
	begun bool
}

func (w *beginningWriter) begin() {
	if !w.begun {
		w.begun = true
		_ = w.link.send(note{Begun: true}) // the next write fails too
	}
}

func (w *beginningWriter) Write(p []byte) (int, error) {
	if !w.begun {
		return len(p), nil
	}
	return w.link.Write(p)
}

// explainCut is for a transfer so slow that the MicroVM was suspended, left and was forgotten before it noticed.
// The engine takes that for its end.
func (s served) explainCut(err error) error {
	if ended, ok := errors.AsType[*engine.EndedError](err); ok && ended.MidCall && errors.Is(s.departure(), engine.ErrMoved) {
		return engine.ErrInterrupted
	}
	return err
}

// SendFiles is [engine.MicroVM.SendFiles].
func (c Client) SendFiles(ctx context.Context, request guest.FileRequest, source tree.Source) error {
	l, _, err := c.begin(ctx, call{Kind: sendCall, Wait: Wait{Resume: true}, Files: request})
	if err != nil {
		return err
	}
	defer l.until(ctx)()
	outcome := make(chan error, 1)
	go func() {
		defer l.close() // a failure comes early, and ends the sending
		outcome <- l.outcome()
	}()
	sent := tree.Send(l, source)
	if err := <-outcome; sent == nil || (err != nil && errors.Is(sent, runtime.ErrCut)) {
		return callersFault(ctx, err)
	}
	return sent
}

func (s served) sendFiles(request guest.FileRequest) error {
	return s.explainCut(s.vm.SendFiles(s.ctx, request, func(sink tree.Sink) error {
		if err := s.send(note{Begun: true}); err != nil {
			return err
		}
		return tree.Receive(s.data)(sink)
	}))
}
