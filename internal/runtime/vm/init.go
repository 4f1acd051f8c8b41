//go:build linux

package vm

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	maxReplyBytes  = 4 << 10
	requestTimeout = time.Minute
	seedBytes      = 64
)

// request returns the connection after a good reply.
func (g *Guest) request(ctx context.Context, request guest.MachineRequest) (net.Conn, *bufio.Reader, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := g.gateway.DialGuest(ctx, guest.MachinePort)
	if err != nil {
		return nil, nil, fmt.Errorf("reaching the guest: %w", err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var reply guest.Reply
	reader := bufio.NewReader(conn)
	request.Now = time.Now()
	if err = guest.WriteMessage(conn, request); err == nil {
		err = guest.ReadMessage(reader, maxReplyBytes, &reply)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(strconv.Quote(reply.Error))
	}
	if err != nil {
		conn.Close()
		return nil, nil, fmt.Errorf("asking the guest to %s: %w", request.Op, errors.Join(context.Cause(ctx), err))
	}
	return conn, reader, nil
}

func (g *Guest) call(ctx context.Context, request guest.MachineRequest) error {
	conn, _, err := g.request(ctx, request)
	if err == nil {
		conn.Close()
	}
	return err
}

// thaw gives the guest fresh randomness and the time, and then lets its app run.
func (g *Guest) thaw(ctx context.Context, cut bool) error {
	seed := make([]byte, seedBytes)
	rand.Read(seed)
	return g.call(ctx, guest.MachineRequest{Op: guest.OpThaw, Seed: seed, Cut: cut})
}

// awaitBoot dials again and again, since TCP by itself would wait seconds between tries.
func (g *Guest) awaitBoot(ctx context.Context) error {
	for timeout := 100 * time.Millisecond; ctx.Err() == nil && g.alive.Err() == nil; timeout += timeout / 32 {
		try, cancel := context.WithTimeout(ctx, timeout)
		conn, err := g.gateway.DialGuest(try, guest.MachinePort)
		if err == nil {
			cancel()
			conn.Close()
			return g.thaw(ctx, false)
		}
		<-try.Done()
		cancel()
	}
	return fmt.Errorf("%w: %q", context.Cause(ctx), g.machine.ErrorLog())
}
