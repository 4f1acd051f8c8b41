package fsutil

import (
	"hash/crc32"
	"testing"
)

func TestJoin(t *testing.T) {
	of := func(text string) Checksum {
		return Checksum{int64(len(text)), crc32.Checksum([]byte(text), castagnoli)}
	}
	const text = "two parts of one file"
	for cut := range len(text) + 1 {
		if got := of(text[:cut]).Join(of(text[cut:])); got != of(text) {
			t.Errorf("cut at %d: got %v, want %v", cut, got, of(text))
		}
	}
}
