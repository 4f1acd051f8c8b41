package resume

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// faulty passes on so many bytes. It then fails, or changes one and goes on.
type faulty struct {
	net.Conn
	left   int
	garble bool
}

func (f *faulty) Write(p []byte) (int, error) {
	at := f.left
	if f.left -= len(p); at < 0 || at >= len(p) {
		return f.Conn.Write(p)
	}
	if f.garble {
		p = bytes.Clone(p)
		p[at] ^= 0x40
		return f.Conn.Write(p)
	}
	n, _ := f.Conn.Write(p[:at])
	return n, io.ErrShortWrite
}

func TestEveryByteArrivesOnceOverConnectionsThatFail(t *testing.T) {
	for seed := range byte(10) {
		source := rand.NewChaCha8([32]byte{seed})
		random, ends := rand.New(source), [2]*Stream{New(), New()}
		var transfers sync.WaitGroup
		for i, end := range ends {
			sent := make([]byte, 2*windowBytes+random.IntN(windowBytes))
			_, _ = source.Read(sent)
			go func() { _, _ = end.Write(sent) }()
			transfers.Go(func() {
				got := make([]byte, len(sent))
				if _, err := io.ReadFull(ends[1-i], got); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("seed %d, from end %d: the bytes differ (%v)", seed, i, err)
				}
			})
		}
		go func() { transfers.Wait(); ends[0].Close() }()
		connections := 0
		for ; ends[1].Err() == nil; connections++ {
			near, far := net.Pipe()
			spoil := func(conn net.Conn) *faulty { return &faulty{conn, random.IntN(200_000), random.IntN(2) == 0} }
			go ends[0].Carry(spoil(near), 0) //nolint:errcheck // each is meant to fail
			_ = ends[1].Carry(spoil(far), 0)
		}
		transfers.Wait()
		if err := ends[1].Err(); !errors.Is(err, ErrPeerClosed) || connections < 10 {
			t.Errorf("seed %d ended with %v, after %d connections", seed, err, connections)
		}
	}
}

func TestOnlyAConnectionThatOwesAnAnswerStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		near, far := net.Pipe()
		go io.Copy(io.Discard, far) //nolint:errcheck // it ends with the connection
		time.AfterFunc(time.Hour, func() { _, _ = s.Write([]byte("?")) })
		started := time.Now()
		if err := s.Carry(near, 8*time.Second); !errors.Is(err, ErrStalled) || time.Since(started) != time.Hour+9*time.Second {
			t.Errorf("%v, after %s", err, time.Since(started))
		}
	})
}

func TestANewConnectionTakesOverFromASilentOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := New(), New()
		silent, _ := net.Pipe()
		first := make(chan error)
		go func() { first <- a.Carry(silent, 0) }()
		_, _ = a.Write([]byte("kept"))
		synctest.Wait()
		near, far := net.Pipe()
		defer near.Close()
		go a.Carry(near, 0) //nolint:errcheck // it ends with the test
		go b.Carry(far, 0)  //nolint:errcheck // so does this
		got := make([]byte, 4)
		if _, err := io.ReadFull(b, got); err != nil || string(got) != "kept" || !errors.Is(<-first, errReplaced) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestAPeerThatLiesEndsTheStream(t *testing.T) {
	for _, lie := range []frame{{received: 1}, {received: -1}, {offset: 1, data: []byte("gap")}, {offset: -1 << 63}} {
		s := New()
		near, far := net.Pipe()
		go far.Write(lie.append(nil)) //nolint:errcheck // Carry's result shows that it arrived
		if err := s.Carry(near, 0); !errors.Is(err, ErrProtocol) || !errors.Is(s.Err(), ErrProtocol) {
			t.Errorf("%+v: %v", lie, err)
		}
	}
}
