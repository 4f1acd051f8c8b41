// Package relay joins two connections. It imports no network code, so that
// the guest's init can use it and stay a static program.
package relay

import (
	"io"
	"sync"
	"time"
)

// Conn is a connection whose sending half can be closed alone.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

var buffers, leanBuffers = poolOf(64 << 10), poolOf(16 << 10)

func poolOf(bytes int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, bytes)) }}
}

// lingerTime is how long the healthy side has to read what the other sent before it broke.
const lingerTime = time.Second

// Join copies both ways until both directions end, then closes a and b.
//
// What a side sent before it broke must still arrive, as with a server that
// refuses an upload and hangs up. Closing the other side with data unread
// resets it and loses that, so it is only half-closed at first.
func Join(a, b Conn) { JoinUntil(a, b, nil, nil) }

// JoinLean is Join in a quarter of the memory, for one of very many connections.
func JoinLean(a, b Conn) { join(a, b, leanBuffers, nil, nil) }

// JoinUntil is Join that also ends, at once, when cut is closed. It then calls abort before it closes a and b.
func JoinUntil(a, b Conn, cut <-chan struct{}, abort func()) { join(a, b, buffers, cut, abort) }

func join(a, b Conn, pool *sync.Pool, cut <-chan struct{}, abort func()) {
	closeBoth := sync.OnceFunc(func() {
		a.Close()
		b.Close()
	})
	var wg sync.WaitGroup
	for _, ends := range [][2]Conn{{a, b}, {b, a}} {
		wg.Go(func() {
			if !forward(ends[0], ends[1], pool) {
				select {
				case <-time.After(lingerTime):
					closeBoth()
				case <-cut:
				}
			}
		})
	}
	if cut != nil {
		ended := make(chan struct{})
		go func() { wg.Wait(); close(ended) }()
		select {
		case <-ended:
		case <-cut:
			abort()
			closeBoth()
		}
	}
	wg.Wait()
	closeBoth()
}

// forward reports false if either side broke.
func forward(dst, src Conn, pool *sync.Pool) bool {
	buffer := pool.Get().(*[]byte)
	defer pool.Put(buffer)
	for {
		n, err := src.Read(*buffer)
		if n > 0 {
			if _, err := dst.Write((*buffer)[:n]); err != nil {
				return false
			}
		}
		if err != nil {
			_ = dst.CloseWrite() // dst may be gone, which its reader will see
			return err == io.EOF
		}
	}
}
