package build_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	hangingStep = withShell + "RUN random /kept\nRUN append /unfinished x && echo now stuck && hang\n"
	// victimVariable holds the cache directory of a test process that is to be killed.
	victimVariable = "SANDPIT_TEST_VICTIM"
)

func isStuck(line string) bool { return strings.HasSuffix(line, " now stuck") }

func isWaiting(line string) bool { return line == "waiting for another build" }

// start builds in the background, and returns once a line of progress satisfies reached.
func (p *project) start(ctx context.Context, dockerfile string, reached func(line string) bool) <-chan error {
	p.t.Helper()
	p.prepare(dockerfile)
	there, done := make(chan struct{}), make(chan error, 1)
	request := p.request
	request.Progress = func(line string) {
		if reached(line) {
			close(there)
		}
	}
	go func() {
		_, err := p.builder.Build(ctx, request)
		done <- err
	}()
	select {
	case <-there:
	case err := <-done:
		p.t.Fatalf("the build ended early: %v", err)
	}
	return done
}

// users returns the processes that name dir in their arguments or their mounts.
func users(t *testing.T, dir string) (found []string) {
	t.Helper()
	for _, pattern := range []string{"/proc/[0-9]*/cmdline", "/proc/[0-9]*/mountinfo"} {
		files, err := filepath.Glob(pattern)
		testkit.Check(t, err)
		for _, file := range files {
			if content, _ := os.ReadFile(file); strings.Contains(string(content), filepath.Dir(dir)) {
				found = append(found, file)
			}
		}
	}
	return found
}

func holdsFile(dir, name string) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		found = found || filepath.Base(path) == name
		return nil
	})
	return found
}

func TestCancellationAndTurns(t *testing.T) {
	p := newProject(t)
	runningCtx, cancelRunning := context.WithCancel(t.Context())
	defer cancelRunning()
	running := p.start(runningCtx, hangingStep, isStuck)
	if len(users(t, p.builder.Dir)) == 0 {
		t.Fatal("the running build cannot be seen")
	}

	impatientCtx, cancelImpatient := context.WithCancel(t.Context())
	defer cancelImpatient()
	impatient := p.start(impatientCtx, withShell, isWaiting)
	cancelImpatient()
	if err := <-impatient; !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait gave %v", err)
	}

	patient := p.start(t.Context(), withShell, isWaiting)
	cancelRunning()
	if err := <-running; !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled build gave %v", err)
	}
	testkit.Check(t, <-patient)
	if left := users(t, p.builder.Dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestLongWaitForATurn(t *testing.T) {
	p := newProject(t)
	p.builder.CacheWait = time.Hour
	t.Parallel() // only now, since newProject may set a variable
	testkit.Check(t, os.MkdirAll(p.builder.Dir, 0o700))
	lock := flock.New(filepath.Join(p.builder.Dir, "lock"))
	testkit.Check(t, lock.Lock())
	defer lock.Close()

	waiting := p.start(t.Context(), withShell, isWaiting)
	time.Sleep(11 * time.Second) // longer than an HTTP/2 server waits for its client's first bytes
	testkit.Check(t, lock.Unlock())
	testkit.Check(t, <-waiting)
}

func TestKilledParent(t *testing.T) {
	p := newProject(t)
	if dir := os.Getenv(victimVariable); dir != "" {
		p.builder.Dir = dir
		p.request.Progress = func(line string) { fmt.Println(line) }
		p.build(hangingStep)
	}

	victim := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestKilledParent$")
	victim.Env = append(os.Environ(), victimVariable+"="+p.builder.Dir, "TMPDIR="+t.TempDir())
	output, err := victim.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, victim.Start())
	for lines := bufio.NewScanner(output); lines.Scan() && !isStuck(lines.Text()); {
		t.Log(lines.Text())
	}
	testkit.Check(t, victim.Process.Kill())
	_ = victim.Wait() // it reports the kill
	testkit.Eventually(t, "the build's processes are gone", func() bool { return len(users(t, p.builder.Dir)) == 0 })
	if !holdsFile(p.builder.Dir, "unfinished") {
		t.Fatal("the step was not under way")
	}

	p.build(withShell + "RUN random /kept\n")
	p.wantProgress("RUN random /kept (cached)")
	if holdsFile(p.builder.Dir, "unfinished") {
		t.Error("the killed step's layer is still in the cache")
	}
	if left, err := os.ReadDir(filepath.Join(p.builder.Dir, "scratch")); err != nil || len(left) > 0 {
		t.Errorf("the scratch directory holds %v (%v)", left, err)
	}
}

func TestCacheWhereOverlayCannotWork(t *testing.T) {
	p := newProject(t)
	p.builder.Dir += ",with:separators" // of overlayfs's options
	p.build(withShell + "RUN append /a 1\nRUN append /a 2\n").wantFiles(map[string]string{"a": "12"})
	if !holdsFile(p.builder.Dir, "native") {
		t.Error("the cache does not use the native snapshotter")
	}
}
