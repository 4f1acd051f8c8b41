//go:build linux

package vm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
)

const (
	// outputIdleTimeout is how long a quiet connection is trusted, since one can break silently.
	outputIdleTimeout = time.Minute
	// maxRedials is how many tries in a row may fail before the guest is given up.
	maxRedials = 3
	// redialDelay keeps a guest that hangs up at once from making us spin.
	redialDelay = 100 * time.Millisecond
)

// followOutput has the init send the app's output and its exit, until the guest is next frozen.
// Output that we do not take waits in the guest's memory, so none can pile up on the host.
func (g *Guest) followOutput() error {
	generation := g.outputGeneration.Add(1)
	conn, reader, err := g.request(g.alive, guest.MachineRequest{Op: guest.OpOutput})
	if err == nil {
		g.following = true
		go g.keepFollowing(conn, reader, func() bool { return g.outputGeneration.Load() == generation && g.alive.Err() == nil })
	}
	return err
}

// keepFollowing replaces a connection that fails while it is wanted, or else ends the guest,
// because nothing else would tell us of the app's exit.
func (g *Guest) keepFollowing(conn net.Conn, reader *bufio.Reader, wanted func() bool) {
	defer func() { conn.Close() }()
	for {
		if exit := g.forwardBatches(conn, reader); exit != nil {
			g.exitReason.CompareAndSwap(nil, exit)
			for deadline := time.Now().Add(lingerTime); g.open.Load() > 0 && time.Now().Before(deadline); {
				time.Sleep(2 * time.Millisecond)
			}
			g.end(*exit)
			return
		}
		for try := 1; ; try++ {
			time.Sleep(redialDelay)
			if !wanted() {
				return
			}
			next, nextReader, err := g.request(g.alive, guest.MachineRequest{Op: guest.OpOutput})
			if err == nil {
				conn.Close() // only now, or a flush in between would not wait for us
				conn, reader = next, nextReader
				break
			}
			if g.machine.IsStopped() { // it may be continued, and is not at fault
				try = 0
			}
			if try == maxRedials && wanted() {
				g.end(runtime.Exit{Err: fmt.Errorf("the guest's init stopped answering: %w", err)})
				return
			}
		}
	}
}

// forwardBatches returns the app's exit, or nil if the connection fails first. It does not acknowledge
// the exit, so that the init keeps it for the next sandpit if this one is killed.
func (g *Guest) forwardBatches(conn net.Conn, reader *bufio.Reader) *runtime.Exit {
	for {
		_ = conn.SetReadDeadline(time.Now().Add(outputIdleTimeout)) // if this fails, so does the read
		exit, err := g.forwardBatch(reader)
		if exit != nil || err != nil {
			return exit
		}
		if _, err := conn.Write([]byte{'\n'}); err != nil {
			return nil
		}
	}
}

// forwardBatch returns the app's exit, if the batch has it.
func (g *Guest) forwardBatch(reader *bufio.Reader) (*runtime.Exit, error) {
	var batch guest.Batch
	if err := guest.ReadMessage(reader, maxReplyBytes, &batch); err != nil {
		return nil, err
	}
	if batch.Bytes <= 0 || batch.Bytes > guest.MaxBatchBytes {
		return &runtime.Exit{Err: errors.New("the guest's init broke its protocol")}, nil
	}
	records := make([]byte, batch.Bytes)
	if _, err := io.ReadFull(reader, records); err != nil {
		return nil, err
	}
	g.reading.Lock()
	defer g.reading.Unlock()
	if err := g.alive.Err(); err != nil {
		return nil, err
	}
	for line := range bytes.Lines(records) {
		record := guest.ParseRecord(line)
		if record.Kind != guest.Exit {
			record.Text = record.Text[:min(len(record.Text), guest.MaxLineBytes)]
			g.printLine(initclient.Line(record))
		} else if code, err := strconv.Atoi(string(record.Text)); code == killedCode && batch.OutOfMemory {
			return new(g.outOfMemory()), nil
		} else if err == nil {
			return &runtime.Exit{Code: code}, nil
		}
	}
	return nil, nil
}

func (g *Guest) printLine(line runtime.Line) {
	if print := g.print.Load(); print != nil && *print != nil {
		(*print)(line)
	}
}

// notify adds a refusal to the guest's output.
func (g *Guest) notify(refusal rules.Refusal) {
	g.printLine(runtime.Line{Stream: runtime.Sandpit, Text: refusal.Error(), Refusal: &refusal})
}
