package resume

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

const (
	// maxDataBytes is small, so that even a slow link soon shows that it is alive.
	maxDataBytes = 16 << 10
	headerBytes  = 1 + 8 + 8 + 2
	sumBytes     = 4
)

// errGarbled is what a terminal gives if something else writes to it, as wall(1) does.
var errGarbled = errors.New("the connection carried a damaged frame")

// frame is a header and data, each followed by its checksum. The header has its own, or a damaged length would stall the reader.
type frame struct {
	// last says that the sender has closed the stream.
	last bool
	// received is how many bytes the sender has had, and offset is where data begins among those that it sends.
	received, offset int64
	data             []byte
}

func (f frame) append(buffer []byte) []byte {
	start, last := len(buffer), byte(0)
	if f.last {
		last = 1
	}
	buffer = append(buffer, last)
	buffer = binary.BigEndian.AppendUint64(buffer, uint64(f.received))
	buffer = binary.BigEndian.AppendUint64(buffer, uint64(f.offset))
	buffer = binary.BigEndian.AppendUint16(buffer, uint16(len(f.data)))
	buffer = binary.BigEndian.AppendUint32(buffer, crc32.ChecksumIEEE(buffer[start:]))
	return binary.BigEndian.AppendUint32(append(buffer, f.data...), crc32.ChecksumIEEE(f.data))
}

// readFrame keeps the frame's data in scratch.
func readFrame(r io.Reader, scratch *[maxDataBytes + sumBytes]byte) (f frame, err error) {
	header, err := readChecked(r, scratch[:headerBytes+sumBytes])
	if err != nil {
		return f, err
	}
	f = frame{last: header[0] != 0, received: int64(binary.BigEndian.Uint64(header[1:])), offset: int64(binary.BigEndian.Uint64(header[9:]))}
	size := binary.BigEndian.Uint16(header[17:])
	if size > maxDataBytes {
		return f, errGarbled
	}
	f.data, err = readChecked(r, scratch[:size+sumBytes])
	return f, err
}

func readChecked(r io.Reader, buffer []byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buffer); err != nil {
		return nil, err
	}
	content := buffer[:len(buffer)-sumBytes]
	if crc32.ChecksumIEEE(content) != binary.BigEndian.Uint32(buffer[len(content):]) {
		return nil, errGarbled
	}
	return content, nil
}
