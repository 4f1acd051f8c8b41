package build_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// writeArchive puts a compressed archive in the artifact. Its files hold zeros.
func (p *project) writeArchive(name string, headers ...tar.Header) {
	var content bytes.Buffer
	compressor := testkit.Must(gzip.NewWriterLevel(&content, gzip.BestSpeed))(p.t)
	archive := tar.NewWriter(compressor)
	for _, header := range headers {
		header.Mode = 0o644
		testkit.Check(p.t, archive.WriteHeader(&header))
		testkit.Must(archive.Write(make([]byte, header.Size)))(p.t)
	}
	testkit.Check(p.t, errors.Join(archive.Close(), compressor.Close(), os.WriteFile(p.path(name), content.Bytes(), 0o644)))
}

// try guards against a hang.
func (p *project) try(dockerfile string) error {
	p.t.Helper()
	p.prepare(dockerfile)
	ctx, cancel := context.WithTimeout(p.t.Context(), 45*time.Second)
	defer cancel()
	_, err := p.builder.Build(ctx, p.request)
	if ctx.Err() != nil {
		p.t.Fatalf("the build hung:\n%s\n%s", dockerfile, strings.Join(p.progress, "\n"))
	}
	return err
}

func TestSpecialFilesFailTheBuildThatWouldReadThem(t *testing.T) {
	p := newProject(t)
	pipe := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeFifo} }
	p.writeArchive("pipes.tgz", pipe("etc/passwd"), pipe("etc/group"), pipe("etc/hosts"), pipe("etc/resolv.conf"), pipe("pipe"))
	p.writeArchive("link.tgz", pipe("pipe"), tar.Header{Name: "etc/passwd", Typeflag: tar.TypeSymlink, Linkname: "/pipe"})
	p.writeArchive("huge.tgz", tar.Header{Name: "etc/passwd", Size: 17 << 20})
	for _, c := range []struct{ archive, steps, want string }{
		{"pipes", "COPY --chown=bob sh /copy", "/etc/passwd: not a regular file"},
		{"pipes", "COPY --chown=0:staff sh /copy", "/etc/group: not a regular file"},
		{"link", "USER bob\nWORKDIR /work", "/etc/passwd: not a regular file"},
		{"link", "USER bob\nRUN echo", "/etc/passwd is not a regular file"},
		{"huge", "USER bob\nRUN echo", "/etc/passwd is not a regular file of at most 16 MiB"},
		{"pipes", "COPY sh /pipe/sh", "not a directory"},
		{"pipes", "RUN [\"/pipe\"]", "RUN"},
	} {
		if err := p.try(withShell + "ADD " + c.archive + ".tgz /\n" + c.steps + "\n"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q gave %v, want %q", c.archive, c.steps, err, c.want)
		}
	}
	// These need not open one.
	testkit.Check(t, p.try("FROM scratch AS other\nADD pipes.tgz /\n"+withShell+
		"ADD pipes.tgz /\nCOPY --from=other /pipe /copied\nCOPY sh /pipe\nUSER 0\nRUN echo\n"))
}

func TestAStuckBuildHoldsUpNoOther(t *testing.T) {
	p := newProject(t)
	registry := newRegistry(t)
	from := "FROM " + registry.push("base:1", base{content: "pulled"}.image(t)) + "\nCOPY sh /bin/sh\n"
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stuck := p.start(ctx, from+"RUN append /unfinished x && echo now stuck && hang\n", isStuck)
	registry.Close() // a base that has been pulled works offline

	p.builder.CacheWait = time.Millisecond
	besideCtx, cancelBeside := context.WithCancel(t.Context())
	defer cancelBeside()
	testkit.Check(t, p.try(from+"RUN cp /base /copy\n"))
	beside := p.start(besideCtx, hangingStep, isStuck)
	p.build(from + "RUN cp /base /copy\n").wantFiles(map[string]string{"copy": "pulled"})

	cancelBeside()
	besideErr := <-beside
	cancel()
	if err := <-stuck; !errors.Is(err, context.Canceled) || !errors.Is(besideErr, context.Canceled) {
		t.Errorf("the cancelled builds gave %v and %v", err, besideErr)
	}
	if holdsFile(p.builder.Dir, "unfinished") || holdsFile(p.builder.Dir, "copy") {
		t.Error("the builds left files behind")
	}
}

func TestABuildCannotFillTheDisk(t *testing.T) {
	p := newProject(t)
	disk := t.TempDir()
	if err := unix.Mount("small", disk, "tmpfs", 0, "size=256m"); err != nil {
		testkit.Skip(t, "filling a disk needs root: "+err.Error())
	}
	t.Cleanup(func() { testkit.Check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	p.builder.Dir = filepath.Join(disk, "builder")
	t.Cleanup(func() { p.builder.Dir = t.TempDir() })
	p.writeArchive("bomb.tgz", tar.Header{Name: "zeros", Size: 220 << 20})
	err := p.try(withShell + "ADD bomb.tgz /\n")
	if err == nil {
		t.Fatal("the build succeeded")
	}
	wantText(t, err.Error(), "disk is nearly full")
	if used := testkit.Must(fsutil.Size(disk))(t); used > 64<<20 {
		t.Errorf("the build left %d MiB", used>>20)
	}
}
