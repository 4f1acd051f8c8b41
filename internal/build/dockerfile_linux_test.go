package build_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestStagesAndSteps(t *testing.T) {
	p := newProject(t)
	p.write(map[string]string{"input": "from the context"})
	built := p.build(`# syntax=docker/dockerfile:1
ARG WORD=global
FROM scratch AS base
COPY sh /bin/sh
FROM base AS maker
ARG WORD
RUN mkdir /out && append /out/made $WORD && append /doomed x && echo making
FROM base
COPY --link --from=maker /out/made /copied
COPY <<END /inline
text
END
WORKDIR /work
RUN --mount=type=bind,source=input,target=/input --mount=from=maker,target=/maker \
    --mount=from=maker,target=/scribble,rw --mount=type=tmpfs,target=/memory <<END
cp /input bound
cp /maker/out/made staged
append /scribble/new x
append /memory/lost x
append /doomed x
mkdir /tmp
END
RUN ["/bin/sh", "append /tmp/kept yes && ln /tmp/kept linked && touch 1000 bound && rm /doomed"]
CMD ["/app"]
`)
	built.wantFiles(map[string]string{
		"copied": "global", "inline": "text\n", "work/bound": "from the context", "work/staged": "global", "tmp/kept": "yes",
	})
	built.wantMissing("doomed", "input", "maker", "scribble", "memory", "etc/resolv.conf", "etc/hosts")
	if links := built.stat("work/linked").Nlink; links != 2 {
		t.Errorf("a hard link has %d names, want 2", links)
	}
	if modified := built.stat("work/bound").Mtime; modified != 1000 {
		t.Errorf("a file was modified at %d, want 1000", modified)
	}
	p.wantProgress("RUN mkdir /out", " making\n")
}

func TestContext(t *testing.T) {
	p := newProject(t)
	p.write(map[string]string{"a/file": "in a", "a.b": "beside a", "a/unlisted": "x", "ignored": "x", ".dockerignore": "ignored"})
	testkit.Check(t, os.Mkdir(p.path("empty"), 0o755))
	testkit.Check(t, os.Symlink("a/file", p.path("link")))
	testkit.Check(t, os.Symlink(filepath.Join(t.TempDir(), "shared.Dockerfile"), p.path("Dockerfile")))
	if os.Geteuid() == 0 {
		testkit.Check(t, os.Chown(p.path("a/file"), 1234, 1234))
	}
	p.prepare("FROM scratch\nCOPY . /all/\nCOPY link /followed\nCOPY --chmod=600 a/* /some/\nCMD [\"/app\"]\n")
	p.request.Files.Entries = slices.DeleteFunc(p.request.Files.Entries, func(e artifact.Entry) bool { return e.Path == "a/unlisted" })

	built := p.buildPrepared()
	built.wantFiles(map[string]string{"all/a/file": "in a", "all/a.b": "beside a", "followed": "in a"})
	built.wantMissing("all/a/unlisted", "some/unlisted", "all/ignored")
	built.wantOwner("all/a/file", 0)
	for name, want := range map[string]fs.FileMode{
		".": fs.ModeDir | 0o755, "all/empty": fs.ModeDir | 0o755, "all/sh": 0o755, "all/a.b": 0o644, "some/file": 0o600,
	} {
		if got := built.stat(name).Mode; got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
	if target, err := fs.ReadLink(built.disk, "all/link"); target != "a/file" {
		t.Errorf("the link leads to %q (%v), want a/file", target, err)
	}
}

func TestImageConfiguration(t *testing.T) {
	p := newProject(t)
	const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	for instructions, want := range map[string]build.Image{
		"CMD serve --now":                            {Args: []string{"/bin/sh", "-c", "serve --now"}},
		"ENTRYPOINT serve":                           {Args: []string{"/bin/sh", "-c", "serve"}},
		"ENTRYPOINT [\"/app\"]\nCMD [\"-v\"]":        {Args: []string{"/app", "-v"}},
		"ENTRYPOINT [\"\"]\nCMD [\"/app\"]":          {Args: []string{"/app"}},
		"ENV A=b\nWORKDIR /w\nUSER x:y\nCMD [\"a\"]": {Args: []string{"a"}, Env: []string{"A=b"}, WorkingDir: "/w", User: "x:y"},
	} {
		want.Env = append([]string{path}, want.Env...)
		if want.WorkingDir == "" {
			want.WorkingDir = "/"
		}
		got := p.build("FROM scratch\nCOPY sh /\n" + instructions).image
		got.DiskBytes, got.DiskCRC32C = 0, 0
		if !reflect.DeepEqual(*got, want) {
			t.Errorf("%q gives %+v, want %+v", instructions, *got, want)
		}
	}
}

func TestSavedOnWindows(t *testing.T) {
	dockerfile := "\ufeff# syntax=docker/dockerfile:1\n" + withShell + "RUN <<END\nappend /a 1\nappend /a 2\nEND\n"
	newProject(t).build(strings.ReplaceAll(dockerfile, "\n", "\r\n")).wantFiles(map[string]string{"a": "12"})
}

func TestDockersFrontendIsBuiltIn(t *testing.T) {
	p := newProject(t)
	for _, frontend := range []string{"docker.io/docker/dockerfile:1.7-labs", "docker/dockerfile:1@sha256:" + strings.Repeat("a", 64)} {
		if args := p.build("# syntax=" + frontend + "\n" + withShell).image.Args; !slices.Equal(args, []string{"/app"}) {
			t.Errorf("%s gives the command %q", frontend, args)
		}
	}
}

func TestCache(t *testing.T) {
	p := newProject(t)
	const dockerfile = withShell + "RUN random /early\nCOPY input /\n" +
		"RUN --mount=type=cache,target=/cache append /cache/runs x && cp /cache/runs /runs\n"
	save := func(content string) { // with the same size and time, as from an archive
		p.write(map[string]string{"input": content})
		testkit.Check(t, os.Chtimes(p.path("input"), time.Time{}, time.Unix(1, 0)))
	}
	save("one")
	early := p.build(dockerfile).read("early")

	p.build(dockerfile).wantFiles(map[string]string{"early": early, "runs": "x"})
	p.wantProgress("RUN random /early (cached)\n")

	save("two")
	p.build(dockerfile).wantFiles(map[string]string{"early": early, "input": "two", "runs": "xx"})

	p.request.Fresh = true
	rebuilt := p.build(dockerfile)
	rebuilt.wantFiles(map[string]string{"runs": "x"})
	fresh := rebuilt.read("early")
	if fresh == early {
		t.Error("a fresh build used a cached step")
	}
	p.request.Fresh = false
	p.build(dockerfile).wantFiles(map[string]string{"early": fresh})
}

func TestCacheBudget(t *testing.T) {
	p := newProject(t)
	p.builder.CacheBudget = 1
	dockerfile := "FROM " + newRegistry(t).push("app", base{content: "base"}.image(t)) + "\nCOPY sh /bin/sh\nRUN random /made\n"
	first := p.build(dockerfile).read("made")
	for _, name := range []string{"base", "sh", "made"} {
		if holdsFile(p.builder.Dir, name) {
			t.Errorf("the cache still holds %s", name)
		}
	}
	if p.build(dockerfile).read("made") == first {
		t.Error("a step beyond the budget was not run again")
	}
}

func TestMistakes(t *testing.T) {
	for name, test := range map[string]struct {
		dockerfile, summary string
		details             []string
	}{
		"syntax":         {withShell + "RNU x", "line 4: unknown instruction: RNU", []string{"4 | RNU x", "Correct the Dockerfile"}},
		"empty":          {"", "cannot be empty", nil},
		"UTF-16":         {"\xff\xfeF\x00R\x00", "not UTF-8", []string{"Save it"}},
		"other frontend": {"# syntax=example.invalid/docker/dockerfile\n" + withShell, "only the built-in", []string{"Remove the syntax line"}},
		"no command":     {"FROM scratch\nCOPY sh /", "no CMD or ENTRYPOINT", []string{`CMD ["/app"]`, "command: none"}},
		"no files":       {"FROM scratch\nCMD x", "no files", []string{"COPY"}},
		"missing source": {withShell + "COPY absent /", "line 4: the source /absent does not exist", []string{".dockerignore"}},
		"failed step": {
			withShell + `RUN echo \e[31mlast\e[0m words && exit 7`, "line 4: RUN failed with exit code 7", []string{"\n  last words\n"},
		},
		"no shell":      {"FROM scratch\nCMD x\nRUN true", "line 3: RUN could not run", []string{"Without /bin/sh"}},
		"unknown user":  {withShell + "USER nemo\nRUN echo", "line 5: USER nemo", []string{"Add the user"}},
		"host network":  {withShell + "RUN --network=host echo", "network.host", []string{"--allow-host"}},
		"insecure step": {withShell + "RUN --security=insecure echo", "security.insecure", []string{"Remove"}},
		"git source":    {withShell + "ADD http://127.0.0.1:1/repo.git /", "ADD cannot fetch a git repository", []string{"RUN git clone"}},
	} {
		t.Run(name, func(t *testing.T) { newProject(t).fail(test.dockerfile, test.summary, test.details...) })
	}
}
