package e2b

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"testing/iotest"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// What is read as frames must be exactly what was sent, and only whole frames may end cleanly.
func FuzzReadFrame(f *testing.F) {
	whole := appendFrame(appendFrame(nil, 0, empty{}), 0, pathRequest{"/a"})
	for _, seed := range [][]byte{nil, whole, whole[:3], whole[:len(whole)-1], {0, 0, 0, 0, 0}, {1, 0, 0, 0, 0}, {2, 0, 0, 0, 2, '{', '}'}, {0, 255, 255, 255, 255}, {0, 1, 0, 0, 0, 'x'}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var read []byte
		for r := iotest.HalfReader(bytes.NewReader(sent)); ; {
			message, err := readFrame(r)
			if err == nil {
				read = append(binary.BigEndian.AppendUint32(append(read, 0), uint32(len(message))), message...)
				continue
			}
			if !bytes.HasPrefix(sent, read) || (err == io.EOF) != (len(read) == len(sent)) || err != io.EOF && !fault.Invalid.Has(err) {
				t.Fatalf("read %q of %q, and then %v", read, sent, err)
			}
			return
		}
	})
}

func TestAFrameThatIsTooLargeIsRefusedUnread(t *testing.T) {
	header := binary.BigEndian.AppendUint32([]byte{0}, maxMessageBytes+1)
	if _, err := readFrame(io.MultiReader(bytes.NewReader(header), iotest.ErrReader(io.ErrClosedPipe))); err != errTooLarge {
		t.Errorf("got %v", err)
	}
}
