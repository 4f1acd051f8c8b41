package mux

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// joined returns a host whose streams are each given to handle at the other end.
func joined(t *testing.T, handle func(*Stream)) *Session {
	near, far := net.Pipe()
	go func() { _ = Serve(far, func(s *Stream) { go handle(s) }) }()
	host := Connect(near)
	t.Cleanup(host.Close)
	return host
}

// facing returns a host, its first stream, and the other end of its link.
func facing(t *testing.T) (*Session, *Stream, net.Conn) {
	near, far := net.Pipe()
	host := Connect(near)
	t.Cleanup(host.Close)
	return host, open(t, host), far
}

func open(t *testing.T, host *Session) *Stream {
	t.Helper()
	s, err := host.Open()
	testkit.Check(t, err)
	return s
}

func echo(s *Stream) {
	defer s.Close()
	_, _ = io.Copy(s, s)
}

func TestStreamsPassBesideOneThatIsNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := joined(t, echo)
		stuck := open(t, host)
		testkit.Check(t, stuck.SetWriteDeadline(time.Now().Add(time.Minute)))
		if n, err := stuck.Write(make([]byte, 8*windowBytes)); n > 3*windowBytes || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("with no reader, %d bytes were taken: %v", n, err)
		}

		var streams sync.WaitGroup
		for seed := range byte(16) {
			s, sent := open(t, host), make([]byte, int(seed)*windowBytes/3)
			_, _ = rand.NewChaCha8([32]byte{seed}).Read(sent)
			streams.Go(func() {
				_, _ = s.Write(sent)
				_ = s.CloseWrite()
			})
			streams.Go(func() {
				if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("sent %d bytes and got %d back: %v", len(sent), len(got), err)
				}
			})
		}
		streams.Wait()
	})
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, joined(t, func(s *Stream) {
			_, _ = s.Write([]byte("refused"))
			s.Close()
		}))
		if _, err := s.Write(make([]byte, 2*windowBytes)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a write to a closed stream gave %v", err)
		}
		if got, err := io.ReadAll(s); string(got) != "refused" || err != nil {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestLostLinkIsNoEndOfFile(t *testing.T) {
	host, s, far := facing(t)
	_, err := far.Write(frame{kindData, s.id, 4, []byte("half")}.append(nil))
	testkit.Check(t, errors.Join(err, far.Close()))
	if got, err := io.ReadAll(s); string(got) != "half" || !errors.Is(err, ErrLinkClosed) {
		t.Errorf("got %q and %v", got, err)
	}
	if _, err := host.Open(); !errors.Is(err, ErrLinkClosed) {
		t.Errorf("a later Open gave %v", err)
	}
}

func TestGuestThatBreaksTheRulesLosesItsLink(t *testing.T) {
	full := frame{kindData, 1, maxDataBytes, make([]byte, maxDataBytes)}
	for name, frames := range map[string][]frame{
		"unknown kind":    {{kind: 99}},
		"huge frame":      {{kind: kindData, stream: 1, size: 1 << 31}},
		"past the window": {full, full, full, full, full},
		"data after end":  {{kind: kindEnd, stream: 1}, full},
		"unearned credit": {{kind: kindCredit, stream: 1, size: 1 << 31}},
		"its own stream":  {{kind: kindOpen, stream: 7}},
	} {
		t.Run(name, func(t *testing.T) {
			host, _, far := facing(t)
			bystander := open(t, host)
			for _, f := range frames {
				_, _ = far.Write(f.append(nil)) // the host may have hung up
			}
			if _, err := bystander.Read(make([]byte, 1)); !errors.Is(err, ErrProtocol) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestGuestThatDoesNotReadCostsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, s, _ := facing(t)
		testkit.Check(t, s.SetDeadline(time.Now().Add(time.Minute)))
		if _, err := s.Write(make([]byte, 2*windowBytes)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a write gave %v", err)
		}
		for range maxQueueBytes / headerBytes {
			s, err := host.Open()
			if errors.Is(err, ErrProtocol) {
				return
			}
			s.Close()
		}
		t.Error("frames were queued without bound")
	})
}
