//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestEditsRebuild(t *testing.T) {
	p := newProject(t, sandboxWith())
	p.write("app/Dockerfile", harness.ScratchDockerfile+"COPY greeting /\n")
	p.write("app/greeting", "first")
	dev := p.dev()
	greeting := func(vm *microVM) string { return vm.Must(http.MethodGet, "/file?path=/greeting", "") }
	old := dev.launch("local")
	old.suspend()
	old.await(types.MicrovmStateSuspended)

	p.write("app/greeting", "second")
	dev.printed("↻ app/greeting changed — rebuilding…\n", 1)
	dev.printed("↻ rebuilt in ", 1)
	if vm := dev.launch("local"); greeting(vm) != "second" || *vm.launched.ImageVersion != "2.0" {
		t.Errorf("a new MicroVM has %q, of version %s", greeting(vm), *vm.launched.ImageVersion)
	}
	old.resume()
	if got := greeting(old); got != "first" {
		t.Errorf("the earlier MicroVM now has %q", got)
	}

	testkit.Check(t, os.Remove(filepath.Join(p.Dir, "app", "greeting")))
	dev.printed("↻ rebuild failed: ", 1)
	p.write("serverless.yml", sandboxWith("environmnt: {}"))
	dev.printed("↻ rebuild failed: serverless.yml:4: sandboxes.app.environmnt", 1)
	if got := greeting(dev.launch("local")); got != "second" {
		t.Errorf("after failed builds a new MicroVM has %q", got)
	}

	p.write("app/greeting", "third")
	dev.printed("↻ rebuild failed: ", 3)
	p.write("serverless.yml", sandboxWith("environment: { MOOD: mended }")+"  added: { artifact: ./app }\n")
	dev.printed("↻ rebuilt in ", 2)
	if vm := dev.launch("app"); greeting(vm) != "third" || vm.State().Env["MOOD"] != "mended" {
		t.Errorf("after the configuration was mended: %q, %v", greeting(vm), vm.State().Env)
	}
	if got := greeting(dev.launch("added")); got != "third" {
		t.Errorf("the added sandbox has %q", got)
	}

	testkit.Check(t, dev.Interrupt())
	if kept, _ := filepath.Glob(filepath.Join(p.Home, "snapshots", "*", "*")); len(kept) != 2 {
		t.Errorf("want one snapshot kept for each sandbox, got %v", kept)
	}
}

func TestEditsAreBuiltInACopyOfTheLastDisk(t *testing.T) {
	const dockerfile = harness.ScratchDockerfile + "COPY greeting /\n"
	p := newProject(t, sandboxWith())
	p.write("app/Dockerfile", dockerfile)
	p.write("app/greeting", "first")
	dev := p.dev()
	old := dev.launch("local")
	awaitCopy := func() (path string) {
		var indexes []string
		testkit.Eventually(t, "the disk is copied", func() bool {
			indexes, _ = filepath.Glob(filepath.Join(p.Home, "sessions", "*", "uploads", "*", "disk.index"))
			return len(indexes) == 1
		})
		return strings.TrimSuffix(indexes[0], ".index")
	}

	// An app that does not start uses the copy up, and another is made.
	awaitCopy()
	p.write("app/Dockerfile", dockerfile+`CMD ["/missing"]`)
	dev.printed("↻ rebuild failed: ", 1)
	kept := filepath.Join(p.Dir, "kept")
	testkit.Check(t, os.Link(awaitCopy(), kept))

	p.write("app/Dockerfile", dockerfile+"COPY Dockerfile /greeting\n")
	dev.printed("↻ rebuilt in ", 1)
	testkit.Contains(t, dev.launch("local").Must(http.MethodGet, "/file?path=/greeting", ""), "FROM scratch")
	testkit.Contains(t, string(testkit.Must(os.ReadFile(kept))(t)), "COPY Dockerfile /greeting")
	testkit.Contains(t, old.Must(http.MethodGet, "/file?path=/greeting", ""), "first")
}

func TestAnEditThatIsUndoneDuringABuildLeavesNoTrace(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { START_DELAY: 300ms }", "hooks: { port: 8080, ready: true }"))
	p.write("app/Dockerfile", harness.ScratchDockerfile+"COPY greeting /\n")
	p.write("app/greeting", "first")
	dev := p.dev()

	// While the cache is locked, dev has hashed the files, and the build has not read them.
	cache := flock.New(filepath.Join(p.Home, "builder", "lock"))
	testkit.Check(t, cache.Lock())
	p.write("app/greeting", "kept")
	dev.printed("waiting for another build", 1)
	p.write("app/greeting", "gone")
	testkit.Check(t, cache.Close())
	dev.printed("probe starting", 2)
	p.write("app/greeting", "kept")

	testkit.Eventually(t, "a new MicroVM has the file as it is now", func() bool {
		vm := dev.launch("local")
		defer vm.terminate()
		return vm.Must(http.MethodGet, "/file?path=/greeting", "") == "kept"
	})
}

func TestAFileThatIsTouchedAllTheTimeCausesNoEndlessBuilds(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { START_DELAY: 500ms }", "hooks: { port: 8080, ready: true }"))
	p.write("app/Dockerfile", harness.ScratchDockerfile+"COPY greeting /\n")
	p.write("app/greeting", "first")
	dev := p.dev()
	p.write("app/greeting", "second")
	const builds = "Building "
	// It ends once the count of builds has stood still for longer than one takes.
	for count, still := 0, 0; still < 10; still++ {
		time.Sleep(300 * time.Millisecond)
		testkit.Check(t, os.Chtimes(filepath.Join(p.Dir, "app/greeting"), time.Time{}, time.Now()))
		if now := strings.Count(dev.Stderr.String(), builds); now > 6 {
			t.Fatalf("one edit caused %d builds", now)
		} else if now != count {
			count, still = now, 0
		}
	}
}

func TestRestartReusesTheSnapshot(t *testing.T) {
	p := newProject(t, sandboxWith())
	startID := func(args ...string) string {
		dev := p.dev(args...)
		id := dev.launch("local").State().StartID
		testkit.Check(t, dev.Interrupt())
		return id
	}
	first := startID()
	if again := startID(); again != first {
		t.Error("an unchanged restart started the app again")
	}
	rebuilt := startID("--rebuild")
	if rebuilt == first {
		t.Error("--rebuild reused the snapshot")
	}

	parts, _ := filepath.Glob(filepath.Join(p.Home, "snapshots", "*", "*", "snapshot", "checkpoint.img"))
	testkit.Check(t, os.Truncate(parts[0], 100))
	if mended := startID(); mended == rebuilt {
		t.Error("a damaged snapshot was not taken again")
	}
}

func TestNextStartClearsWhatWasKilled(t *testing.T) {
	p := newProject(t, sandboxWith())
	killed := p.dev()
	killed.launch("local").State()
	testkit.Check(t, killed.Cmd.Process.Kill())
	_ = killed.Wait()
	orphans := p.guests()
	if len(orphans) == 0 {
		t.Fatal("no guest outlived the server")
	}
	testkit.Contains(t, p.fail("invoke", "--sandbox", "app"), "no `sandpit dev` is serving this")

	next := p.dev()
	testkit.Contains(t, next.Stderr.String(), "left by a sandpit that was killed")
	for _, orphan := range orphans {
		if text, _ := os.ReadFile(orphan + "/cmdline"); strings.Contains(string(text), p.Home) {
			t.Errorf("%s still runs", orphan)
		}
	}
	testkit.Check(t, next.Interrupt())
	testkit.Contains(t, next.Stderr.String(), "\nStopped.\n")
}

func TestInterruptDuringStartup(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { START_DELAY: 1h }", "hooks: { ready: { timeout: 3600 } }"))
	dev := p.start("dev", "--port", "0")
	testkit.Check(t, dev.Await(p.ctx, "probe starting", 1))
	testkit.Check(t, dev.Interrupt())
}

func TestTwoServicesAtOnce(t *testing.T) {
	one := newProject(t, "service: one\n"+sandboxWith("environment: { WHO: app }")+"  other: { artifact: ./app, environment: { WHO: other } }\n")
	two := newProject(t, "service: two\n"+sandboxWith("environment: { WHO: two }"))
	two.Home = one.Home
	first, second := one.start("dev", "--port", "9101"), two.start("dev", "--port", "9102")
	devOne, devTwo := one.connect(first), two.connect(second)

	for identifier, want := range map[string]string{
		"app": "app", "one-other-dev": "other", "arn:aws:lambda:us-east-1:000000000000:microvm-image:one-other-dev": "other",
	} {
		if who := devOne.launch(identifier).State().Env["WHO"]; who != want {
			t.Errorf("%s launched %s", identifier, who)
		}
	}
	_, err := devOne.api.RunMicrovm(one.ctx, &sdk.RunMicrovmInput{ImageIdentifier: new("local")})
	testkit.Contains(t, fmt.Sprint(err), "ResourceNotFoundException", "app, other")
	testkit.Contains(t, two.fail("dev", "--port", "9101"), "port 9101 is already in use", "--port")

	vm := devTwo.launch("local")
	testkit.Check(t, devOne.Interrupt())
	testkit.Contains(t, two.succeed("invoke", "--sandbox", "app", "--path", "state"), `"WHO":"two"`)
	if who := vm.State().Env["WHO"]; who != "two" {
		t.Errorf("the other service's MicroVM says %q", who)
	}
}

func TestAllowHost(t *testing.T) {
	serve := func() (port uint16) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the host") }))
		t.Cleanup(server.Close)
		return netip.MustParseAddrPort(server.Listener.Addr().String()).Port()
	}
	opened, closed := serve(), serve()
	dev := newProject(t, sandboxWith()).dev("--allow-host", fmt.Sprint(opened))
	vm := dev.launch("local")
	const fetch = "/fetch?url=http://host.sandpit.internal:"

	testkit.Contains(t, vm.Must(http.MethodGet, fmt.Sprint(fetch, opened), ""), "from the host")
	_, reply := vm.Do(http.MethodGet, fmt.Sprint(fetch, closed), "")
	testkit.Contains(t, reply, "connection refused")
	dev.printed(fmt.Sprintf("--allow-host %d opens that port", closed), 1)
}

func TestOwnFilesInTheArtifactAreNoEdit(t *testing.T) {
	p := newProject(t, "sandboxes:\n  app: { artifact: . }\n")
	p.write("Dockerfile", "FROM scratch\nCOPY . /\nCMD [\"/app/app\"]\n")
	p.Env = []string{"SANDPIT_HOME=" + filepath.Join(p.Dir, "state")}
	console, err := os.Create(filepath.Join(p.Dir, "dev.log"))
	testkit.Check(t, err)
	defer console.Close()
	printed := func() string {
		text, _ := os.ReadFile(console.Name())
		return string(text)
	}
	dev := p.command("dev", "--port", "0")
	dev.Stderr = console
	testkit.Check(t, dev.Start())
	defer func() {
		testkit.Check(t, dev.Process.Signal(os.Interrupt))
		testkit.Check(t, dev.Wait())
	}()

	testkit.Eventually(t, "dev is ready", func() bool { return strings.Contains(printed(), "MicroVMs API ready — Ctrl-C to stop") })
	testkit.Contains(t, p.fail("invoke", "--sandbox", "app", "--path", "/file?path=/dev.log"), "404")
	p.write("note", "an edit")
	testkit.Eventually(t, "it has rebuilt", func() bool { return strings.Contains(printed(), "↻ rebuilt") })
	if _, rest, _ := strings.Cut(printed(), "↻ "); !strings.HasPrefix(rest, "note changed") {
		t.Errorf("something else set off a rebuild:\n%s", printed())
	}
}

func TestAnEditEndsAStuckBuild(t *testing.T) {
	const stuck = harness.ScratchDockerfile + "RUN [\"/app\"]\n" // which serves for ever
	p := newProject(t, sandboxWith())
	p.write("app/Dockerfile", stuck)
	dev := p.start("dev", "--port", "0")
	testkit.Check(t, dev.Await(p.ctx, "probe starting", 1))
	p.write("app/Dockerfile", harness.ScratchDockerfile)
	testkit.Must(dev.AwaitReady(p.ctx))(t)

	started := strings.Count(dev.Stderr.String(), "probe starting")
	p.write("app/Dockerfile", stuck)
	testkit.Check(t, dev.Await(p.ctx, "probe starting", started+1))
	p.write("app/Dockerfile", harness.ScratchDockerfile)
	testkit.Check(t, dev.Await(p.ctx, "↻ rebuilt in ", 1))

	p.write("app/Dockerfile", stuck)
	testkit.Check(t, dev.Await(p.ctx, "probe starting", started+2))
	testkit.Check(t, dev.Interrupt())
}

func TestABadEditDuringTheFirstBuildIsReported(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { START_DELAY: 1h }", "hooks: { ready: { timeout: 3600 } }"))
	dev := p.start("dev", "--port", "0")
	testkit.Check(t, dev.Await(p.ctx, "probe starting", 1))
	p.write("serverless.yml", sandboxWith("environmnt: {}"))
	testkit.Check(t, dev.Await(p.ctx, "↻ build failed: serverless.yml:4: sandboxes.app.environmnt", 1))
	p.write("app/Dockerfile", harness.ScratchDockerfile+"COPY missing /\n")
	testkit.Check(t, dev.Await(p.ctx, "↻ build failed: ", 2))
	p.write("serverless.yml", sandboxWith())
	testkit.Check(t, dev.Await(p.ctx, "↻ build failed: sandbox app", 1))
	p.write("app/missing", "found")
	p.connect(dev).launch("local").State()
}

func TestEditsOfOneSandboxLetAnotherFinish(t *testing.T) {
	p := newProject(t, sandboxWith()+"  slow: { artifact: ./slow, environment: { START_DELAY: 2500ms }, hooks: { port: 8080, ready: { timeout: 60 } } }\n")
	testkit.Check(t, os.CopyFS(filepath.Join(p.Dir, "slow"), os.DirFS(filepath.Join(p.Dir, "app"))))
	dev := p.start("dev", "--port", "0")
	for edit := 0; !strings.Contains(dev.Stderr.String(), "http://127.0.0.1:"); edit++ {
		if strings.Count(dev.Stderr.String(), "Building slow") > 5 || p.ctx.Err() != nil {
			t.Fatalf("the slow build never finishes:\n%s", dev.Stderr.String())
		}
		p.write("app/busy", fmt.Sprint(edit))
		time.Sleep(500 * time.Millisecond)
	}
	p.connect(dev).launch("slow").State()
}
