//go:build linux

package fleet

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

// A breakage is what a relay does with bytes.
type breakage int

const (
	// cut closes every connection, new ones too.
	cut breakage = iota
	// hold keeps all bytes, and delivers them when it ends, even if their sender has given up.
	hold
	// holdReplies is hold for one direction, so that calls take effect and get no answer.
	holdReplies
	breakages
)

// relay is a path through the network. It is safe for concurrent use.
type relay struct {
	address string
	// replied counts the bytes that the server has sent.
	replied atomic.Int64

	mu      sync.Mutex
	changed *sync.Cond
	// broken counts the breakages under way, since they may overlap.
	broken [breakages]int
	conns  map[net.Conn]struct{}
}

func newRelay(t *testing.T, server string) *relay {
	r := &relay{address: fleet.FreeAddress(), conns: map[net.Conn]struct{}{}}
	r.changed = sync.NewCond(&r.mu)
	listener := testkit.Must(net.Listen("tcp", r.address))(t)
	t.Cleanup(func() {
		listener.Close()
		r.begin(cut)
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.serve(client, server)
		}
	}()
	return r
}

func (r *relay) serve(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		r.await(true) // a refusal is a reply too
		return
	}
	defer server.Close()
	defer r.track(client)()
	defer r.track(server)()
	var copying sync.WaitGroup
	copying.Go(func() { r.copy(server, client, false) })
	r.copy(client, server, true)
	copying.Wait()
}

func (r *relay) track(conn net.Conn) (untrack func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns[conn] = struct{}{}; r.broken[cut] > 0 {
		conn.Close()
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.conns, conn)
	}
}

func (r *relay) copy(to, from net.Conn, isReply bool) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if r.await(isReply); isReply {
			r.replied.Add(int64(n))
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		switch {
		case err == io.EOF:
			_ = to.(*net.TCPConn).CloseWrite() // it may be closed
			return
		case err != nil:
			to.Close()
			return
		}
	}
}

func (r *relay) await(isReply bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.broken[cut] == 0 && (r.broken[hold] > 0 || isReply && r.broken[holdReplies] > 0) {
		r.changed.Wait()
	}
}

func (r *relay) begin(b breakage) (heal func()) {
	r.count(b, 1)
	return func() { r.count(b, -1) }
}

func (r *relay) count(b breakage, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.broken[b] += n; r.broken[cut] > 0 {
		for conn := range r.conns {
			conn.Close()
		}
	}
	r.changed.Broadcast()
}

type relays []*relay

func (rs relays) begin(b breakage) (heal func()) {
	for _, r := range rs {
		r.count(b, 1)
	}
	return func() {
		for _, r := range rs {
			r.count(b, -1)
		}
	}
}
