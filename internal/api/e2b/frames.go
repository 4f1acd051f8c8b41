package e2b

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// A frame of the Connect protocol is a byte of flags, a length in four, and a message: https://connectrpc.com/docs/protocol.
const (
	frameHeaderBytes = 5
	endOfStream      = 2
)

var errCutFrame = fault.Invalid.Errorf("The request ends, or stalls, in the middle of a frame.")

// readFrame returns a request's next message, or io.EOF after the last. It takes memory only for the bytes that have arrived.
func readFrame(r io.Reader) ([]byte, error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err == io.EOF {
		return nil, err
	} else if err != nil {
		return nil, errCutFrame
	}
	length := binary.BigEndian.Uint32(header[1:])
	switch {
	case header[0] != 0:
		return nil, fault.Invalid.Errorf("A frame has the flags %#x. Send plain JSON in frames, with no compression.", header[0])
	case length > maxMessageBytes:
		return nil, errTooLarge
	}
	var message bytes.Buffer
	if _, err := io.CopyN(&message, r, int64(length)); err != nil {
		return nil, errCutFrame
	}
	return message.Bytes(), nil
}

func appendFrame(frames []byte, flags byte, message any) []byte {
	data, _ := json.Marshal(message) // every message is a plain struct
	return append(binary.BigEndian.AppendUint32(append(frames, flags), uint32(len(data))), data...)
}
