//go:build linux

package layers

import (
	"bytes"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

func TestZerosAreKeptOnlyBelowThePosition(t *testing.T) {
	const size = 4 * blockBytes
	writer := Writer{Last: &Chain{}, Checksums: &fsutil.Checksums{}, KeepZerosBelow: size / 2}
	index, err := writer.Write(t.Context(), t.TempDir(), Content{Touched: []Range{{0, size}}, Pages: bytes.NewReader(make([]byte, size))})
	if want := []Extent{{Range: Range{0, size / 2}}}; err != nil || !slices.Equal(index.Extents, want) {
		t.Errorf("got %v and %v, want %v", index.Extents, err, want)
	}
}
