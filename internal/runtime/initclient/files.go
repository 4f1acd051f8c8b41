package initclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
)

// openFiles falls back on [guest.OpFiles] only for a request that an old init knows in full.
func (c Client) openFiles(ctx context.Context, request guest.FileRequest) (_ io.ReadWriteCloser, isOld bool, _ error) {
	op := guest.OpFileCall
	if request.FromHome {
		op = guest.OpUserFiles
	}
	conn, reply, err := c.open(ctx, guest.Request{Op: op, FileRequest: request})
	switch {
	case reply.Lacks(op) && request.NewFeature() != "":
		return nil, true, guest.OldInit(request.NewFeature())
	case reply.Lacks(op):
		conn, err := c.openSession(ctx, guest.Request{Op: guest.OpFiles, FileRequest: request})
		return conn, true, err
	case reply.Error != "":
		return nil, false, &guest.Failure{Message: fmt.Sprintf("the MicroVM's init refused: %.200s", reply.Error)}
	case err != nil:
		return nil, false, fmt.Errorf("%w: %w", runtime.ErrCut, err)
	}
	return sessionConn{conn}, false, nil
}

func (c Client) CallFiles(ctx context.Context, request guest.FileRequest, sink tree.Sink) error {
	conn, _, err := c.openFiles(ctx, request)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return tree.Receive(conn)(sink)
}

func (c Client) WatchFiles(ctx context.Context, request guest.FileRequest, take func([]guest.FileEvent) error) error {
	conn, _, err := c.openFiles(ctx, request)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for lines, isFirst := bufio.NewReader(conn), true; ; isFirst = false {
		var reply guest.WatchReply
		switch err := guest.ReadMessage(lines, guest.MaxWatchReplyBytes, &reply); {
		case err != nil:
			return err
		case reply.Failure != nil:
			return reply.Failure
		case isFirst != (len(reply.Events) == 0), slices.ContainsFunc(reply.Events, isMalformed):
			return &guest.Failure{Message: "the MicroVM's init sent a malformed event"}
		}
		if err := take(reply.Events); err != nil {
			return err
		}
	}
}

var pathChanges = []guest.Change{guest.Created, guest.Written, guest.Removed, guest.Renamed, guest.Chmodded}

// isMalformed keeps a path that leads out of the watched directory from a caller who would trust it.
func isMalformed(event guest.FileEvent) bool {
	return event != guest.FileEvent{Change: guest.Lost} && (!slices.Contains(pathChanges, event.Change) || !fs.ValidPath(event.Path))
}

// oldRetypeRefusal is how an old init refuses a path whose type has changed.
var oldRetypeRefusal = regexp.MustCompile(`is a (file|directory), which a [a-z ]+ may not replace$|is a link, and nothing is written through one`)

func (c Client) SendFiles(ctx context.Context, request guest.FileRequest, source tree.Source) error {
	conn, isOld, err := c.openFiles(ctx, request)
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
			if isOld && request.Transfer == guest.WriteTree && oldRetypeRefusal.MatchString(reply.Failure.Message) {
				err = guest.OldInit(fmt.Sprintf("replace a path whose type has changed (%.4500s)", reply.Failure.Message))
			}
		}
		outcome <- err
	}()
	sent := tree.Send(conn, source)
	if err := <-outcome; sent == nil || (err != nil && errors.Is(sent, runtime.ErrCut)) {
		return err
	}
	return sent
}
