package connlimit

import (
	"bytes"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// maxFrameBytes is the smallest limit that HTTP/2 allows, so every client supports it.
	maxFrameBytes    = 16 << 10
	frameHeaderBytes = 9
	headerTableBytes = 4096 // the protocol's default, which net/http keeps

	// These are estimates of net/http's buffers and goroutines.
	http2ConnBytes, streamBytes = 16 << 10, 16 << 10
	// http2RetainedBytes is the most that an idle connection keeps, in the buffer of its longest header.
	http2RetainedBytes = 2 << 20
)

// http2Meter estimates the memory that a client's frames cost beyond their own length. A few hundred bytes can open a stream
// and decompress to 1 MiB of headers. A handler cannot count that, because net/http answers some streams itself, and waits
// indefinitely for the client to read the answer.
type http2Meter struct {
	prefaceSeen int
	unparsed    bytes.Buffer
	frames      *http2.Framer // nil until the preface has come
	headers     *hpack.Decoder
	cost        int
}

func (m *http2Meter) started() bool { return m.frames != nil }

// measure takes the next bytes of a connection. It reports false once they are known not to be HTTP/2.
func (m *http2Meter) measure(p []byte) (cost int, mayBeHTTP2 bool) {
	m.cost = 0
	if !m.started() {
		rest := http2.ClientPreface[m.prefaceSeen:]
		n := min(len(p), len(rest))
		if !strings.HasPrefix(rest, string(p[:n])) {
			return 0, false
		}
		m.prefaceSeen, p = m.prefaceSeen+n, p[n:]
		if n < len(rest) {
			return 0, true
		}
		m.cost, m.frames = http2ConnBytes, http2.NewFramer(nil, &m.unparsed)
		m.headers = hpack.NewDecoder(headerTableBytes, func(field hpack.HeaderField) { m.cost += int(field.Size()) })
	}
	m.unparsed.Write(p)
	for m.hasFrame() {
		// net/http meets the same errors, and ends the stream or the connection.
		frame, _ := m.frames.ReadFrame()
		switch frame := frame.(type) {
		case *http2.HeadersFrame:
			m.cost += streamBytes
			m.decode(frame.HeaderBlockFragment(), frame.HeadersEnded())
		case *http2.ContinuationFrame:
			m.decode(frame.HeaderBlockFragment(), frame.HeadersEnded())
		}
	}
	return m.cost, true
}

func (m *http2Meter) hasFrame() bool {
	header, err := http2.ReadFrameHeader(bytes.NewReader(m.unparsed.Bytes()))
	return err == nil && m.unparsed.Len() >= frameHeaderBytes+int(header.Length)
}

func (m *http2Meter) decode(fragment []byte, last bool) {
	_, _ = m.headers.Write(fragment)
	if last {
		_ = m.headers.Close()
	}
}
