package mux

import (
	"encoding/binary"
	"fmt"
	"io"
)

type frameKind byte

const (
	// kindOpen starts a stream. Only the host sends it.
	kindOpen frameKind = iota + 1
	// kindData is followed by size bytes of the stream.
	kindData
	// kindCredit says that size more bytes have been read, so as many more may be sent.
	kindCredit
	// kindEnd says that no more data follows.
	kindEnd
	// kindClose is kindEnd from a side that has also stopped reading.
	kindClose
)

const (
	headerBytes  = 9
	maxDataBytes = 64 << 10
)

type frame struct {
	kind   frameKind
	stream uint32
	size   uint32
	data   []byte
}

func (f frame) append(buffer []byte) []byte {
	buffer = append(buffer, byte(f.kind))
	buffer = binary.BigEndian.AppendUint32(buffer, f.stream)
	buffer = binary.BigEndian.AppendUint32(buffer, f.size)
	return append(buffer, f.data...)
}

// readFrame keeps the frame's data in scratch.
func readFrame(r io.Reader, scratch *[maxDataBytes]byte) (frame, error) {
	header := scratch[:headerBytes]
	if _, err := io.ReadFull(r, header); err != nil {
		return frame{}, err
	}
	f := frame{kind: frameKind(header[0]), stream: binary.BigEndian.Uint32(header[1:]), size: binary.BigEndian.Uint32(header[5:])}
	switch {
	case f.kind < kindOpen || f.kind > kindClose:
		return frame{}, fmt.Errorf("%w: a frame of kind %d", ErrProtocol, f.kind)
	case f.kind != kindData:
		return f, nil
	case f.size > maxDataBytes:
		return frame{}, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, f.size)
	}
	f.data = scratch[:f.size]
	_, err := io.ReadFull(r, f.data)
	return f, err
}
