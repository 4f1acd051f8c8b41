package tree

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	maxPieceLineBytes = 64 << 10
	bufferBytes       = 128 << 10
)

var errMalformed = errors.New("the stream of files is malformed")

// piece is a line of a stream. It begins an entry, or comes before Bytes of its
// content, or ends that content (with nothing set), or ends the stream.
type piece struct {
	Header  *header        `json:"header,omitempty"`
	Bytes   int64          `json:"bytes,omitempty"`
	End     bool           `json:"end,omitempty"`
	Failure *guest.Failure `json:"failure,omitempty"`
}

// header has names as bytes, since JSON's strings must be UTF-8.
type header struct {
	Name    []byte      `json:"name"`
	Kind    Kind        `json:"kind"`
	Mode    fs.FileMode `json:"mode"`
	Size    int64       `json:"size"`
	ModTime int64       `json:"modTime"`
	Target  []byte      `json:"target,omitempty"`

	Details *guest.FileDetails `json:"details,omitempty"`
}

// Send writes a stream. If the source fails, so does the Receive at the other end.
func Send(to io.Writer, source Source) error {
	w, buffer := bufio.NewWriterSize(to, bufferBytes), make([]byte, bufferBytes)
	err := source(func(e Entry, content io.Reader) error {
		err := guest.WriteMessage(w, piece{Header: &header{[]byte(e.Name), e.Kind, e.Mode, e.Size, e.ModTime.Unix(), []byte(e.Target), e.Details}})
		if err == nil && content != nil {
			err = sendContent(w, e, content, buffer)
		}
		if err != nil {
			return err
		}
		return guest.WriteMessage(w, piece{})
	})
	_ = guest.WriteMessage(w, piece{End: true, Failure: guest.FailureOf(err)}) // Flush has its error
	if flushed := w.Flush(); err == nil {
		return flushed
	}
	return err
}

func sendContent(w *bufio.Writer, entry Entry, content io.Reader, buffer []byte) error {
	if entry.Size >= 0 {
		content = io.LimitReader(content, entry.Size) // it may be growing
	}
	for {
		n, err := content.Read(buffer)
		if n > 0 {
			_ = guest.WriteMessage(w, piece{Bytes: int64(n)}) // the next write has its error
			if _, err := w.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Receive reads what Send wrote. The failure of the sender's source is a [*guest.Failure].
func Receive(from io.Reader) Source {
	return func(sink Sink) error {
		r := bufio.NewReaderSize(from, bufferBytes)
		for {
			next, err := readPiece(r)
			if err != nil || next.End {
				return err
			}
			h := next.Header
			if h == nil {
				return errMalformed
			}
			content := &contentReader{r: r, allowed: h.Size}
			if h.Size < 0 {
				content.allowed = MaxBytes
			}
			if err := sink(Entry{string(h.Name), h.Kind, h.Mode, h.Size, time.Unix(h.ModTime, 0), string(h.Target), h.Details}, content); err != nil {
				return err
			}
			if _, err := io.Copy(io.Discard, content); err != nil {
				return err
			}
		}
	}
}

func readPiece(r *bufio.Reader) (next piece, err error) {
	switch err := guest.ReadMessage(r, maxPieceLineBytes, &next); {
	case err == io.EOF:
		return next, io.ErrUnexpectedEOF
	case err == nil && next.Failure != nil:
		return next, next.Failure
	default:
		return next, err
	}
}

type contentReader struct {
	r *bufio.Reader
	// left is what remains of the present piece, and allowed how much more may come.
	left, allowed int64
	err           error
}

func (c *contentReader) Read(p []byte) (n int, err error) {
	if c.left == 0 && c.err == nil {
		c.err = c.advance()
	}
	if c.err != nil {
		return 0, c.err
	}
	n, c.err = c.r.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	if c.err == io.EOF {
		c.err = io.ErrUnexpectedEOF
	}
	return n, c.err
}

func (c *contentReader) advance() error {
	switch next, err := readPiece(c.r); {
	case err != nil:
		return err
	case next.Header != nil || next.End || next.Bytes < 0:
		return errMalformed
	case next.Bytes > c.allowed:
		return errors.New("a file is larger than it was said to be, or than may be copied")
	case next.Bytes == 0:
		return io.EOF
	default:
		c.left, c.allowed = next.Bytes, c.allowed-next.Bytes
		return nil
	}
}
