package console

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// kilobyte takes that much of the queue, with its newline.
var kilobyte = strings.Repeat("x", 1023-messageBytes)

func TestReaderThatStopsOnlyLosesMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		c, began := New(writer), time.Now()
		for range maxOutputBytes>>10 + 11 {
			c.Outputf("%s", kilobyte)
		}
		c.Printf("an event \x1b[2J")
		c.Outputf("lost")
		if waited := time.Since(began); waited != stallTimeout {
			t.Errorf("output waited %s", waited)
		}
		var text strings.Builder
		go func() { _, _ = io.Copy(&text, reader) }()
		synctest.Wait()
		c.Close()
		writer.Close()
		synctest.Wait()
		want := "x\n(10 messages were dropped while nothing read them)\nan event ␛[2J\n(1 messages were dropped while nothing read them)\n"
		if !strings.HasSuffix(text.String(), want) {
			t.Errorf("it ends in %q", text.String()[text.Len()-len(want):])
		}
	})
}

// slowReader takes a message only just often enough not to count as stopped.
type slowReader struct{ taken chan string }

func (r slowReader) Write(p []byte) (int, error) {
	time.Sleep(stallTimeout * 9 / 10)
	r.taken <- string(p)
	return len(p), nil
}

func TestSlowReaderLosesNoOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2 * maxQueuedBytes >> 10
		reader := slowReader{make(chan string, count)}
		c := New(reader)
		defer c.Close()
		for range count {
			c.Outputf("%s", kilobyte)
		}
		for range count {
			if got := <-reader.taken; got != kilobyte+"\n" {
				t.Fatalf("got %q", got)
			}
		}
	})
}

func TestSlowReaderHoldsUpNeitherTheServerNorItsStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2000
		reader := slowReader{make(chan string, count)}
		c, began := New(reader), time.Now()
		for i := range count {
			c.Printf("event %d", i)
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("Printf waited %s", waited)
		}
		c.Close()
		if waited := time.Since(began); waited > flushTimeout+stallTimeout {
			t.Errorf("Close waited %s", waited)
		}
		for range count {
			<-reader.taken
		}
	})
}
