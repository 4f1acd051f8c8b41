package remote

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// answerTimeout is how long a shell may keep us waiting.
	answerTimeout = 30 * time.Second
	sendBytes     = 16 << 10
	// maxNoiseBytes bounds what a shell may print before the helper has started.
	maxNoiseBytes = 256 << 10
)

var errShellExited = errors.New("its shell exited")

// terminal is a shell's connection, while a script talks on it. What the shell prints is hostile.
type terminal struct {
	*bufio.Reader
	io.WriteCloser
	// timer closes the connection if nothing has been sent or answered for answerTimeout.
	timer    *time.Timer
	timedOut atomic.Bool
	// lastLine is the last thing that it printed and that was not for us.
	lastLine string
	noise    int
}

func newTerminal(shell io.ReadWriteCloser) *terminal {
	t := &terminal{Reader: bufio.NewReader(shell), WriteCloser: shell}
	t.timer = time.AfterFunc(answerTimeout, func() {
		t.timedOut.Store(true)
		shell.Close()
	})
	return t
}

func (t *terminal) send(data []byte) error {
	for part := range slices.Chunk(data, sendBytes) {
		t.timer.Reset(answerTimeout)
		if _, err := t.Write(part); err != nil {
			return t.lost(err)
		}
	}
	return nil
}

// next returns the words of the next line that is for us. There is at least one.
func (t *terminal) next() ([]string, error) {
	for t.noise < maxNoiseBytes {
		line, err := t.ReadSlice('\n')
		t.noise += len(line)
		_, said, _ := strings.Cut(string(line), guest.HelperMark)
		if words := strings.Fields(said); err == nil && len(words) > 0 {
			return words, nil
		}
		if text := strings.TrimSpace(string(line)); text != "" {
			t.lastLine = text
		}
		if err == io.EOF {
			return nil, fmt.Errorf("%w%s", errShellExited, t.lastWords())
		} else if err != nil && err != bufio.ErrBufferFull {
			return nil, t.lost(err)
		}
	}
	return nil, fmt.Errorf("the MicroVM's shell printed a lot, and did not start sandpit's helper%s", t.lastWords())
}

func (t *terminal) lost(err error) error {
	if t.timedOut.Load() {
		return &Temporary{Err: fmt.Errorf("its shell did not answer in time; check your connection, and see with `sandpit shell --aws` that it is bash or sh%s", t.lastWords())}
	}
	return &Temporary{Err: fmt.Errorf("the connection was lost: %w", err)}
}

// lastWords ends a message.
func (t *terminal) lastWords() string {
	if t.lastLine == "" {
		return ""
	}
	return fmt.Sprintf("\nIt last printed %.300q", t.lastLine)
}
