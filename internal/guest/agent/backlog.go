//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/machine"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// outputBacklog holds a virtual machine's records, in its own memory, until the host has taken them.
type outputBacklog struct {
	mu      sync.Mutex
	changed *sync.Cond
	records bytes.Buffer
	// host is the one connection that may take them, if any.
	host         relay.Conn
	laggingSince time.Time
}

func newOutputBacklog() *outputBacklog {
	b := &outputBacklog{}
	b.changed = sync.NewCond(&b.mu)
	return b
}

func (b *outputBacklog) Write(records []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.changed.Broadcast()
	return b.records.Write(records)
}

// hasRoom reports whether more records may be written, by the rule that roomIn uses for a file.
func (b *outputBacklog) hasRoom() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return roomFor(int64(b.records.Len()), &b.laggingSince)
}

// disconnectHost hangs up on the host.
func (b *outputBacklog) disconnectHost() { b.replaceHost(nil) }

func (b *outputBacklog) replaceHost(host relay.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.host != nil {
		b.host.Close()
	}
	b.host = host
	b.changed.Broadcast()
}

// deliver serves [guest.OpOutput].
func (b *outputBacklog) deliver(host relay.Conn, answers *bufio.Reader) {
	b.replaceHost(host)
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.host == host {
		batch := b.records.Bytes()[:min(b.records.Len(), guest.MaxBatchBytes)]
		batch = bytes.Clone(batch[:bytes.LastIndexByte(batch, '\n')+1]) // whole records only
		if len(batch) == 0 {
			b.changed.Wait()
			continue
		}
		b.mu.Unlock()
		err := sendBatch(host, answers, batch)
		b.mu.Lock()
		switch {
		case b.host != host:
		case err != nil:
			b.host = nil
		default:
			b.records.Next(len(batch))
		}
		b.changed.Broadcast()
	}
}

func sendBatch(host relay.Conn, answers *bufio.Reader, records []byte) error {
	last := records[bytes.LastIndexByte(records[:len(records)-1], '\n')+1:]
	var message bytes.Buffer
	_ = guest.WriteMessage(&message, guest.Batch{Bytes: len(records), OutOfMemory: guest.Kind(last[0]) == guest.Exit && machine.RanOutOfMemory()})
	_, err := host.Write(append(message.Bytes(), records...))
	if err == nil {
		_, err = answers.ReadByte()
	}
	return err
}

// awaitDelivery returns when the host has all records, or is not taking them.
func (b *outputBacklog) awaitDelivery() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.host != nil && b.records.Len() > 0 {
		b.changed.Wait()
	}
}
