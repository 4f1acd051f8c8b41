package bundle

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func TestBadManifests(t *testing.T) {
	sum := strings.Repeat("a", 64)
	disk := func(chunks ...Chunk) []File { return []File{{"disk", 2 * ChunkSpan, chunks}} }
	testkit.Check(t, Manifest{disk(Chunk{0, 9, sum}, Chunk{ChunkSpan, 9, sum})}.Check())
	bad := [][]File{
		nil, {{Name: "disk"}, {Name: "disk"}}, {{Name: "programs/a/x"}, {Name: "programs/b/x"}}, {{Name: "disk", Size: -1}},
		disk(Chunk{1, 9, sum}), disk(Chunk{-ChunkSpan, 9, sum}), disk(Chunk{2 * ChunkSpan, 9, sum}),
		disk(Chunk{0, 0, sum}), disk(Chunk{0, maxChunkBytes + 1, sum}), disk(Chunk{0, 9, "../x"}),
		disk(Chunk{0, 9, sum}, Chunk{0, 9, sum}), disk(Chunk{0, 9, sum}, Chunk{ChunkSpan, 10, sum}),
	}
	for _, name := range []string{"", "/disk", "disk\n", "snapshot", "snapshot/..", "snapshot/a/b", `snapshot/a\b`, "programs/../x", "programs/x", "other"} {
		bad = append(bad, []File{{Name: name}})
	}
	for _, files := range bad {
		if err := (Manifest{files}).Check(); !fault.Invalid.Has(err) {
			t.Errorf("%v got %v", files, err)
		}
	}
}

// Chunks and digests outlive a release, in the bucket and the database.
func TestStoredFormats(t *testing.T) {
	content := string(zeroBlock[:]) + "x"
	packed := testkit.Must(io.ReadAll(newPacker(strings.NewReader(content), int64(len(content)), 0)))(t)
	if string(packed) != "\x02\x00\x00\x00\x00\x00\x00\x00x"+string(zeroBlock[1:]) {
		t.Errorf("the chunk begins with %q", packed[:16])
	}
	if got, want := (File{"disk", 7, []Chunk{{0, 9, "ab"}}}).Digest(), fmt.Sprintf("%x", sha256.Sum256([]byte("7\n0 9 ab\n"))); got != want {
		t.Errorf("the digest is %s, want %s", got, want)
	}
}

// fixedFile panics at a write beyond its end.
type fixedFile []byte

func (f fixedFile) WriteAt(data []byte, offset int64) (int, error) {
	return copy(f[offset:offset+int64(len(data))], data), nil
}

func FuzzChunks(f *testing.F) {
	f.Add([]byte("short"), uint16(1))
	f.Add(bytes.Repeat([]byte{0xff}, groupBytes+maskBytes), uint16(5000))
	f.Add(append(make([]byte, groupBytes+1), 1), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		chunkOf := func(packed []byte) Chunk {
			return Chunk{0, int64(len(packed)), fmt.Sprintf("%x", sha256.Sum256(packed))}
		}
		_ = unpack(make(fixedFile, size), int64(size), chunkOf(data), bytes.NewReader(data))

		packed, got := testkit.Must(io.ReadAll(newPacker(bytes.NewReader(data), int64(len(data)), 0)))(t), make(fixedFile, len(data))
		testkit.Check(t, unpack(got, int64(len(data)), chunkOf(packed), bytes.NewReader(packed)))
		if !bytes.Equal(got, data) {
			t.Error("the bytes changed")
		}
	})
}
