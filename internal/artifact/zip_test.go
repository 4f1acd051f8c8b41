package artifact

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/artifact/unzip"
)

func zipOf(t *testing.T, dir string) (*Files, []byte) {
	t.Helper()
	files, _, err := Select(Rules{Dir: dir, ServiceDir: filepath.Dir(dir)})
	must(t, err)
	var zipped bytes.Buffer
	must(t, files.WriteZip(&zipped))
	return files, zipped.Bytes()
}

func TestZipUnpacksToTheSameFiles(t *testing.T) {
	needUnix(t)
	base := tree(t, "shared app/run app/private app/empty/ app/sub/日本語 app/ignored app/venv/a")
	dir := filepath.Join(base, "app")
	write(t, dir, ".dockerignore", "ignored")
	write(t, dir, "nothing", "")
	must(t, os.Chmod(filepath.Join(dir, "run"), 0o700|fs.ModeSetuid))
	must(t, os.Chmod(filepath.Join(dir, "private"), 0o600))
	for link, target := range map[string]string{Dockerfile: "../shared", "link": "sub", "dangling": "/nowhere"} {
		must(t, os.Symlink(target, filepath.Join(dir, link)))
	}

	files, zipped := zipOf(t, dir)
	unpacked := t.TempDir()
	must(t, unzip.Unpack(t.Context(), bytes.NewReader(zipped), int64(len(zipped)), unpacked, nil))

	want := []Entry{
		{".dockerignore", 0o644, 7, ""}, {Dockerfile, 0o644, 6, ""}, {"dangling", fs.ModeSymlink | 0o777, 0, "/nowhere"},
		{"empty", fs.ModeDir | 0o755, 0, ""}, {"link", fs.ModeSymlink | 0o777, 0, "sub"}, {"nothing", 0o644, 0, ""},
		{"private", 0o644, 11, ""}, {"run", 0o755, 7, ""}, {"sub", fs.ModeDir | 0o755, 0, ""}, {"sub/日本語", 0o644, 17, ""},
	}
	if got := list(t, unpacked).Entries; !reflect.DeepEqual(got, want) {
		t.Errorf("unpacked %v\nwant     %v", got, want)
	}
	selected, err := files.Digest()
	must(t, err)
	if got := digest(t, unpacked); got != selected {
		t.Errorf("the digest is %s after unpacking, and was %s", got, selected)
	}
}

func TestZipDependsOnContentAlone(t *testing.T) {
	needUnix(t)
	const names = "Dockerfile a sub/b"
	_, first := zipOf(t, tree(t, names))

	other := tree(t, names)
	for name, mode := range map[string]fs.FileMode{"Dockerfile": 0o664, "a": 0o600, "sub": 0o700} {
		must(t, os.Chmod(filepath.Join(other, name), mode))
		must(t, os.Chtimes(filepath.Join(other, name), time.Unix(1, 0), time.Unix(1, 0)))
	}
	if _, second := zipOf(t, other); !bytes.Equal(first, second) {
		t.Error("times or the umask changed the zip")
	}
	must(t, os.Chmod(filepath.Join(other, "a"), 0o700))
	if _, executable := zipOf(t, other); bytes.Equal(first, executable) {
		t.Error("making a file executable did not change the zip")
	}
}

func TestZipErrors(t *testing.T) {
	needUnix(t)
	dir := tree(t, "Dockerfile a")
	files := list(t, dir)
	must(t, os.Rename(filepath.Join(dir, "a"), filepath.Join(dir, `a\b`)))
	if err := files.WriteZip(io.Discard); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("zipping a file that is gone returned %v", err)
	}
	if err := list(t, dir).WriteZip(io.Discard); err == nil {
		t.Error("a name with a backslash was zipped")
	}
}

// BenchmarkZip selects and zips up to 10,000 files and 1 GiB, half of it
// incompressible. Equal MB/s at both sizes shows linear growth. MiB-from-OS is
// all that the process has ever taken, so it bounds the peak.
func BenchmarkZip(b *testing.B) {
	const fileBytes = 1 << 30 / 10_000
	for _, count := range []int{2_500, 10_000} {
		b.Run(fmt.Sprintf("files=%d", count), func(b *testing.B) {
			dir := b.TempDir()
			write(b, dir, Dockerfile, "FROM scratch\n")
			random, content := rand.NewChaCha8([32]byte{}), bytes.Repeat([]byte("some text\n"), fileBytes/10+1)
			for i := range count {
				_, _ = random.Read(content[:fileBytes/2]) // it cannot fail
				write(b, dir, fmt.Sprintf("%d/%d", i/100, i), string(content))
			}
			b.SetBytes(int64(count * len(content)))
			for b.Loop() {
				files, _, err := Select(Rules{Dir: dir, ServiceDir: dir})
				must(b, err)
				must(b, files.WriteZip(io.Discard))
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "MiB-from-OS")
		})
	}
}
