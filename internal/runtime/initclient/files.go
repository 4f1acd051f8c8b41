package initclient

import (
	"bufio"
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
)

func (c Client) ReadFiles(ctx context.Context, transfer guest.Transfer, path string, sink tree.Sink) error {
	conn, err := c.openSession(ctx, guest.Request{Op: guest.OpFiles, FileRequest: guest.FileRequest{Transfer: transfer, Path: path}})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return tree.Receive(conn)(sink)
}

func (c Client) WriteFiles(ctx context.Context, transfer guest.Transfer, path string, source tree.Source) error {
	conn, err := c.openSession(ctx, guest.Request{Op: guest.OpFiles, FileRequest: guest.FileRequest{Transfer: transfer, Path: path}})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	outcome := make(chan error, 1)
	go func() {
		defer conn.Close() // a failure comes early, and ends the sending
		var reply guest.Reply
		err := guest.ReadMessage(bufio.NewReader(conn), maxReplyBytes, &reply)
		if err == nil && reply.Failure != nil {
			err = reply.Failure
		}
		outcome <- err
	}()
	sent := tree.Send(conn, source)
	if err := <-outcome; sent == nil || (err != nil && errors.Is(sent, runtime.ErrCut)) {
		return err
	}
	return sent
}
