package fsutil

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestSparseFilesAreCopiedAndSummedAsIfDense(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for writes := range 8 {
		dir, want := t.TempDir(), make([]byte, 4<<20+random.IntN(5000))
		from, fromErr := os.Create(filepath.Join(dir, "from"))
		to, toErr := os.Create(filepath.Join(dir, "to"))
		testkit.Check(t, errors.Join(fromErr, toErr, from.Truncate(int64(len(want)))))
		for range writes {
			at := random.IntN(len(want))
			n := copy(want[at:], bytes.Repeat([]byte{byte(at) | 1}, random.IntN(9000)))
			_, err := from.WriteAt(want[at:at+n], int64(at))
			testkit.Check(t, err)
		}
		var stat syscall.Stat_t
		testkit.Check(t, errors.Join(CopySparse(to, from), from.Close(), to.Close(), syscall.Stat(to.Name(), &stat)))
		got, err := os.ReadFile(to.Name())
		if testkit.Check(t, err); !bytes.Equal(got, want) || stat.Blocks*512 > 1<<20 {
			t.Errorf("after %d writes the copy differs, or takes too much: %d blocks", writes, stat.Blocks)
		}
		sum, err := new(Checksums).Of(to.Name())
		if testkit.Check(t, err); sum != (Checksum{int64(len(want)), crc32.Checksum(want, castagnoli)}) {
			t.Errorf("after %d writes the checksum is %+v", writes, sum)
		}
	}
}
