package build_test

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
)

// draftLatest gives the next build a draft of the latest one's disk.
func (p *project) draftLatest() {
	p.t.Helper()
	p.request.Draft = filepath.Join(p.t.TempDir(), "draft")
	testkit.Check(p.t, build.MakeDraft(p.t.Context(), p.request.Draft, p.request.Disk))
}

// rebuild builds from a draft, and wants the disk that a build without one gives.
func (p *project) rebuild(dockerfile string) *result {
	p.t.Helper()
	p.draftLatest()
	draft := testkit.Must(os.Stat(p.request.Draft))(p.t)
	built := p.build(dockerfile)
	if !os.SameFile(draft, testkit.Must(os.Stat(p.request.Disk))(p.t)) {
		p.t.Error("the draft was not used")
	}
	disk := testkit.Must(os.ReadFile(p.request.Disk))(p.t)
	if built.image.DiskBytes != int64(len(disk)) || built.image.DiskCRC32C != crc32.Checksum(disk, crc32.MakeTable(crc32.Castagnoli)) {
		p.t.Error("the checksum is not the disk's")
	}

	plain := p.request
	plain.Draft, plain.Disk = "", filepath.Join(p.t.TempDir(), "disk")
	testkit.Must(p.builder.Build(p.t.Context(), plain))(p.t)
	if !bytes.Equal(disk, testkit.Must(os.ReadFile(plain.Disk))(p.t)) {
		p.t.Error("the disk differs from one that was written in full")
	}
	return built
}

func TestDrafts(t *testing.T) { checkDrafts(t, newProject(t)) }

func checkDrafts(t *testing.T, p *project) {
	const base = withShell + "RUN append /base one && ln /base /alias\n"
	const dockerfile = base + "COPY app /app\n"
	p.request.Indexed = true
	edit := func(name, text string) {
		p.write(map[string]string{name: text})
		testkit.Check(t, os.Chtimes(p.path(name), time.Time{}, time.Unix(1, 0)))
	}
	edit("app/edited", "old")
	edit("app/removed", "text")
	p.build(dockerfile)

	edit("app/edited", "new")
	testkit.Check(t, os.Remove(p.path("app/removed")))
	built := p.rebuild(dockerfile)
	built.wantFiles(map[string]string{"app/edited": "new", "base": "one"})
	built.wantMissing("app/removed")

	testkit.Check(t, os.Chmod(p.path("app/edited"), 0o755))
	if mode := p.rebuild(dockerfile).stat("app/edited").Mode; mode != 0o755 {
		t.Errorf("the mode is %v", mode)
	}
	p.rebuild(dockerfile + "RUN rm /base\n").wantMissing("base")
	p.rebuild(dockerfile).wantFiles(map[string]string{"base": "one", "alias": "one"})
	p.rebuild(base + "COPY --link app /app\n").wantFiles(map[string]string{"app/edited": "new", "base": "one"})

	// A new cache gives the same numbers to other layers.
	testkit.Check(t, p.builder.Clear(t.Context()))
	p.rebuild(withShell + "RUN append /base two && ln /base /alias\nCOPY app /app\n").wantFiles(map[string]string{"base": "two"})

	p.draftLatest()
	p.fail(dockerfile+"RUN exit 1\n", "line 6")
	if _, err := os.Stat(p.request.Draft); err != nil {
		t.Errorf("a failed step cost the draft: %v", err)
	}
	testkit.Check(t, os.Remove(p.request.Draft))
	p.build(dockerfile).wantFiles(map[string]string{"app/edited": "new", "base": "one"})
}
