//go:build linux

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

func TestInvoke(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { HOOK_PORT: 9000 }", "hooks: { run: { timeout: 30 } }"))
	dev := p.dev()
	invoke := func(args ...string) []string { return append([]string{"invoke", "--sandbox", "app"}, args...) }

	var state probe.State
	reply := p.succeed(invoke("--path", "/state", "--port", "9000", "--header", "X-Mood: calm", "--payload", "job 7")...)
	testkit.Check(t, json.Unmarshal([]byte(reply), &state))
	if http.Header(state.Headers).Get("X-Mood") != "calm" || !strings.Contains(state.Hooks[1].Body, `"job 7"`) {
		t.Errorf("the app saw %+v", state)
	}
	dev.printed("✕ TerminateMicrovm", 1)

	hashed := fmt.Sprintf("%x\n", sha256.Sum256([]byte("a body")))
	p.write("body.txt", "a body")
	for _, flags := range [][]string{{"--data", "a body"}, {"--data-file", "body.txt", "--method", "put"}} {
		if got := p.succeed(invoke(append(flags, "-p", "echo")...)...); got != hashed {
			t.Errorf("%v: got %q", flags, got)
		}
	}
	dev.printed("200  POST /echo", 1)
	dev.printed("200  PUT /echo", 1)
	if got := p.succeed(invoke("-p", "/bytes?n=3")...); got != "\x00\x00\x00" {
		t.Errorf("binary data came out as %q", got)
	}

	missing := p.start(invoke("-p", "/absent")...)
	if missing.Wait() == nil || missing.Stdout.String() != "404 page not found\n" {
		t.Errorf("a 404 gave %v and %q", missing.Wait(), missing.Stdout.String())
	}
	testkit.Contains(t, missing.Stderr.String(), "404")
	testkit.Contains(t, p.fail(invoke("--port", "81")...), "no answer on port 81", "--port")
	testkit.Contains(t, p.fail(invoke("--header", "Host: x")...), "sets that header itself")
	testkit.Contains(t, p.fail("invoke", "--sandbox", "ap"), `"app"`)

	slow := p.start(invoke("-p", "/echo?delay=1h")...)
	dev.printed("hooks ready+run delivered", 7)
	if slow.Interrupt() == nil {
		t.Error("an interrupted invoke succeeded")
	}
	dev.printed("✕ TerminateMicrovm", 7)
}

func TestInvokeWithoutDev(t *testing.T) {
	p := newProject(t, sandboxWith())
	testkit.Contains(t, p.fail("invoke", "--sandbox", "app"), "--local")

	var first, second probe.State
	for _, state := range []*probe.State{&first, &second} {
		testkit.Check(t, json.Unmarshal([]byte(p.succeed("invoke", "--local", "--sandbox", "app", "-p", "/state")), state))
	}
	if first.StartID != second.StartID || second.Requests != 1 {
		t.Errorf("want two fresh MicroVMs of one snapshot:\n%+v\n%+v", first, second)
	}
	p.succeed("invoke", "--local", "--sandbox", "app", "-p", "/print?n=1&text=one-off")
	testkit.Contains(t, p.succeed("logs", "--local", "--sandbox", "app"), "one-off\n")
}

func TestLogs(t *testing.T) {
	p := newProject(t, sandboxWith()+"  quiet: { artifact: ./app, observability: { logs: { enabled: false } } }\n")
	dev := p.dev("--spares", "1")
	vm := dev.launch("app")
	vm.Must(http.MethodPost, "/print?n=2&text=early-%25d", "")
	dev.launch("quiet").Must(http.MethodPost, "/print?n=1&text=unkept", "")

	tail := p.start("logs", "--sandbox", "app", "--tail")
	testkit.Eventually(t, "the tail has the past", func() bool { return strings.Contains(tail.Stdout.String(), "early-2\n") })
	vm.Must(http.MethodPost, "/print?n=1&stderr&text=late%1B]0%3Btitle%07", "")
	testkit.Eventually(t, "the tail follows", func() bool { return strings.HasSuffix(tail.Stdout.String(), "late␛]0;title␇\n") })
	testkit.Check(t, tail.Interrupt())
	testkit.Check(t, dev.Interrupt())
	if strings.Contains(dev.Stderr.String(), "\x1b") {
		t.Error("a guest's escape reached dev's terminal")
	}

	afterwards := p.succeed("logs", "--sandbox", "app")
	testkit.Contains(t, afterwards, "COPY app /app", "probe starting\nearly-1\nearly-2\nlate")
	if afterwards != tail.Stdout.String() {
		t.Errorf("the tail showed:\n%s\nbut the store has:\n%s", tail.Stdout.String(), afterwards)
	}
	testkit.Contains(t, p.succeed("logs", "--sandbox", "app", "--json"), fmt.Sprintf(`"microvmId":%q,"stream":"stderr","message":"late\u001b`, *vm.id))
	if got := p.succeed("logs", "--sandbox", "app", "--startTime", "2999-01-01") + p.succeed("logs", "--sandbox", "quiet"); got != "" {
		t.Errorf("want nothing, got %q", got)
	}
	testkit.Contains(t, p.fail("logs", "--sandbox", "app", "--startTime", "yesterday"), "such as 30s")
}
