//go:build linux

package qemu

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

const (
	maxMessageBytes = 16 << 10
	callTimeout     = time.Minute
)

// control speaks QMP: https://www.qemu.org/docs/master/interop/qmp-spec.html.
type control struct {
	conn net.Conn
	// mu is held for a whole call.
	mu     sync.Mutex
	reader *bufio.Reader
	greet  sync.Once
}

type command struct {
	Execute   string `json:"execute"`
	Arguments any    `json:"arguments,omitempty"`
	ID        string `json:"id"`
}

type response struct {
	ID    string
	Error *struct{ Desc string }
}

func newControl(end *os.File) (*control, error) {
	conn, err := net.FileConn(end)
	if err != nil {
		return nil, err
	}
	return &control{conn: conn, reader: bufio.NewReaderSize(conn, maxMessageBytes)}, nil
}

// call waits for QEMU's answer for as long as callTimeout. QEMU carries out calls in order, even those that timed out.
func (c *control) call(name string, arguments any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.conn.SetDeadline(time.Now().Add(callTimeout)); err != nil {
		return fmt.Errorf("QEMU has ended: %w", err)
	}
	// QEMU refuses this if an earlier process has done it.
	c.greet.Do(func() { _ = json.NewEncoder(c.conn).Encode(command{Execute: "qmp_capabilities"}) })
	id := rand.Text()
	err := json.NewEncoder(c.conn).Encode(command{name, arguments, id})
	for err == nil {
		var line []byte
		var answer response
		// The rest are events, and answers that nobody waits for any more.
		line, err = c.reader.ReadSlice('\n')
		if json.Unmarshal(line, &answer) != nil || answer.ID != id {
			continue
		}
		if answer.Error != nil {
			return fmt.Errorf("QEMU refused %s: %s", name, answer.Error.Desc)
		}
		return nil
	}
	return fmt.Errorf("talking to QEMU: %w", err)
}
