//go:build linux

package examples

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const signingSecret = "whsec_dGhlIHNpZ25pbmcgc2VjcmV0IG9mIHRoZSB0ZXN0cw=="

// webhook is the example running as its README says. Its ports are the defaults, which are free in the tests' own network.
type webhook struct {
	*project
	programs string
	server   *harness.Process
	api      *sdk.Client
	// launches has the launcher's requests to the API.
	launches fixture.Output
}

func startWebhook(t *testing.T, bases *mirror, claude *anthropic) *webhook {
	w := &webhook{project: newProject(t, "self-hosted-webhook"), programs: t.TempDir()}
	runGo(t, w.Dir, "build", "-ldflags=-s", "-o", w.programs, "./launcher", "./send-event")

	var api string
	w.server, api = w.dev("--registry-mirror", bases.Address, "--allow-host", fmt.Sprint("8001,", claude.port))
	w.api = sdk.New(sdk.Options{BaseEndpoint: &api, Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")})
	target, err := url.Parse(api)
	testkit.Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	recorder := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		text, _ := httputil.DumpRequest(request, true)
		_, _ = w.launches.Write(text)
		proxy.ServeHTTP(response, request)
	}))
	t.Cleanup(recorder.Close)

	launcher := w.run(signingSecret, "launcher", "-api", recorder.URL, "-anthropic-url", fmt.Sprint("http://host.sandpit.internal:", claude.port))
	testkit.Check(t, launcher.Await(w.ctx, "Listening", 1))
	return w
}

func (w *webhook) run(secret, program string, args ...string) *harness.Process {
	cmd := exec.CommandContext(w.ctx, filepath.Join(w.programs, program), args...)
	cmd.Env = []string{
		"ANTHROPIC_ENVIRONMENT_ID=" + environmentID, "ANTHROPIC_ENVIRONMENT_KEY=" + environmentKey,
		"ANTHROPIC_WEBHOOK_SIGNING_KEY=" + secret, "AWS_EC2_METADATA_DISABLED=true",
	}
	return w.watch(cmd)
}

func (w *webhook) deliver(secret string, s *session) *harness.Process {
	return w.run(secret, "send-event", "-session", s.id, "-event", "event_"+s.id)
}

// microVMOf returns the MicroVM that the reply to a delivery names.
func (w *webhook) microVMOf(delivery *harness.Process) string {
	w.t.Helper()
	testkit.Check(w.t, delivery.Wait())
	var reply struct {
		ID string `json:"microvm_id"`
	}
	testkit.Check(w.t, json.Unmarshal([]byte(delivery.Stdout.String()), &reply))
	return reply.ID
}

func (w *webhook) wantMicroVMs(n int) {
	w.t.Helper()
	list, err := w.api.ListMicrovms(w.ctx, &sdk.ListMicrovmsInput{})
	testkit.Check(w.t, err)
	if len(list.Items) != n {
		w.t.Fatalf("there are %d MicroVMs, want %d", len(list.Items), n)
	}
}

func (w *webhook) get(id string) *sdk.GetMicrovmOutput {
	w.t.Helper()
	vm, err := w.api.GetMicrovm(w.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &id})
	testkit.Check(w.t, err)
	return vm
}

func TestWebhook(t *testing.T) {
	bases := newMirror(t)
	bases.addGo()
	bases.add("buildpack-deps:trixie-scm", nil)
	// The first worker is offered the other session's work before its own.
	other := &session{id: "sesn_other", command: `echo "files: [$(ls)]"`}
	first := &session{id: "sesn_first", token: "the-session-token",
		command: `echo $((6 * 7)) >note; echo "$(id -un) wrote $(cat note) in $PWD"; env; tr '\0' '\n' </proc/$PPID/environ | sed 's/^/worker: /'`}
	claude := serveAnthropic(t, other, first)
	w := startWebhook(t, bases, claude)

	forged := w.deliver("whsec_YW5vdGhlciBzZWNyZXQ=", first)
	_ = forged.Wait()
	testkit.Contains(t, forged.Stderr.String(), "401")
	w.wantMicroVMs(0)

	racing := []*harness.Process{w.deliver(signingSecret, first), w.deliver(signingSecret, first), w.deliver(signingSecret, first)}
	id := w.microVMOf(racing[0])
	result := claude.awaitResult(first)
	for _, repeat := range append(racing[1:], w.deliver(signingSecret, first)) {
		if got := w.microVMOf(repeat); got != id {
			t.Errorf("a repeated delivery got %s, and the first %s", got, id)
		}
	}
	w.wantMicroVMs(1)
	testkit.Contains(t, result, "agent wrote 42 in /workspace", "\nAWS_LAMBDA_MICROVM_IMAGE_NAME=shop-worker-dev", "\nworker: AWS_REGION=")

	// Only an idle policy suspends a MicroVM unasked.
	if vm := w.get(id); vm.IdlePolicy != nil || vm.State != types.MicrovmStateRunning {
		t.Errorf("the busy worker is %s, with the idle policy %+v", vm.State, vm.IdlePolicy)
	}
	if left := claude.look(other); left.offers == 0 || left.state != "queued" {
		t.Fatalf("the other session's work was offered %d times, and is now %s", left.offers, left.state)
	}
	otherID := w.microVMOf(w.deliver(signingSecret, other))
	testkit.Contains(t, claude.awaitResult(other), "files: []")

	for id, s := range map[string]*session{id: first, otherID: other} {
		close(s.ended)
		testkit.Eventually(t, "the worker of "+s.id+" has gone", func() bool { return w.get(id).State == types.MicrovmStateTerminated })
		testkit.Contains(t, *w.get(id).StateReason, "Exit Code: 0")
		if end := claude.look(s); end.state != "stopped" || len(end.results) != 1 {
			t.Errorf("the work of %s is %s, with the results %q", s.id, end.state, end.results)
		}
	}
	w.wantMicroVMs(2)

	testkit.Contains(t, w.launches.String(), "runHookPayload", first.id)
	for place, text := range map[string]string{"a launch": w.launches.String(), "the tools' environment": result, "the log": w.server.Stderr.String()} {
		if strings.Contains(text, environmentKey) || strings.Contains(text, first.token) {
			t.Errorf("a credential is in %s:\n%s", place, text)
		}
	}
}
