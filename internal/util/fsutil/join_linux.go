package fsutil

// Join returns the checksum of c's bytes followed by those of next.
func (c Checksum) Join(next Checksum) Checksum {
	// A CRC is linear, once the inversions at its start and end are undone.
	return Checksum{c.Bytes + next.Bytes, ^withZeros(^c.CRC32C, next.Bytes) ^ next.CRC32C}
}
