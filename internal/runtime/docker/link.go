package docker

import (
	"io"
	"net"
	"strings"
	"sync"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/guest/mux"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// maxErrorLogBytes is how much of the init's standard error is kept.
const maxErrorLogBytes = 2 << 10

// link is the init's stdin and stdout.
type link struct {
	conn   net.Conn
	stdout *io.PipeReader
	stderr errorLog
}

func newLink(attached client.HijackedResponse) *link {
	reader, writer := io.Pipe()
	l := &link{conn: attached.Conn, stdout: reader}
	go func() {
		_, err := stdcopy.StdCopy(writer, &l.stderr, attached.Reader)
		writer.CloseWithError(err)
	}()
	return l
}

func (l *link) Read(p []byte) (int, error)  { return l.stdout.Read(p) }
func (l *link) Write(p []byte) (int, error) { return l.conn.Write(p) }

func (l *link) Close() error {
	l.stdout.Close()
	return l.conn.Close()
}

// errorLog keeps the start of what is written. The init writes there only as it fails.
type errorLog struct {
	mu   sync.Mutex
	text []byte
}

func (w *errorLog) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p[:min(len(p), maxErrorLogBytes-len(w.text))]...)
	return len(p), nil
}

func (w *errorLog) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return termtext.Clean(strings.TrimSpace(string(w.text)))
}

// conn makes a stream a net.Conn, which package mux may not name.
type conn struct{ *mux.Stream }

func (conn) LocalAddr() net.Addr  { return linkAddr }
func (conn) RemoteAddr() net.Addr { return linkAddr }

var linkAddr = &net.UnixAddr{Net: "docker", Name: "stdio"}
