//go:build linux

package exec

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// overBothTransports must pass through sandpit's own routes, and through the shell.
var overBothTransports = []struct {
	name string
	test func(rig)
}{
	{"Exec", testExec}, {"Detached", testDetached}, {"Errors", testErrors}, {"Cancel", testCancel}, {"Suspend", testSuspend},
	{"NoNullDevice", testNoNullDevice}, {"Copy", testCopy}, {"Files", testFiles}, {"Paths", testPaths}, {"Ranges", testRanges},
	{"Mirror", testMirror}, {"Watch", testWatch}, {"EndMidCall", testEndMidCall},
}

func newDevRig(t *testing.T) rig {
	if fleet.StandsIn() {
		r, _ := newServedRig(t, "--terminate-on-stop")
		return r
	}
	r := newRig(t)
	dev := testkit.Must(harness.StartDev(r.ctx, r.project.Command(r.ctx, "dev", "--port", "0", "--spares", "0")))(t)
	t.Cleanup(func() { testkit.Check(t, dev.Interrupt()) })
	r.endpoint, r.client = dev.Endpoint, dev.Client
	return r
}

func TestUnderDev(t *testing.T) {
	r := newDevRig(t)
	for _, shared := range overBothTransports {
		r.run(shared.name, shared.test)
	}
	r.run("Fork", testFork)
	r.run("PlainHTTP", testPlainHTTP)
}

func testPlainHTTP(r rig) {
	app := testkit.App{T: r.T, URL: r.endpoint + wire.Prefix + "/microvms/" + r.launch(false).ID, Client: http.DefaultClient}
	var result wire.CommandResult
	testkit.Check(r, json.Unmarshal([]byte(app.Must(http.MethodPost, "/exec", `{"args": ["sh", "-c", "cat; head -c 4194400 /dev/zero | tr '\\0' x >&2; exit 2"], "stdin": "in"}`)), &result))
	if result.Stdout != "in" || len(result.Stderr) != 4<<20 || result.DroppedBytes != 96 || *result.ExitCode != 2 {
		r.Errorf("stdout %q, %d bytes of stderr, %d dropped, %+v", result.Stdout, len(result.Stderr), result.DroppedBytes, result.CommandStatus)
	}
	app.Must(http.MethodPut, "/file?path=a/b", "content")
	r.equal(app.Must(http.MethodGet, "/file?path=/work/a/b", ""), "content")
	for _, bad := range [][4]string{
		{http.MethodPost, "/exec", `{"cmd": "ls"}`, "unknown field"},
		{http.MethodPost, "/exec", ``, "args must name a program"},
		{http.MethodPost, "/exec", `{"args": ["sh"], "timeoutSeconds": -1}`, "timeoutSeconds"},
		{http.MethodPut, "/file?path=x&mode=4755", "", "at most 0777"},
		{http.MethodPut, "/archive?path=/tmp", strings.Repeat("not a tar ", 100), "tar archive"},
		{http.MethodGet, "/file?path=/dev/zero", "", "a device"},
		{http.MethodGet, "/file", "", "path must be"},
	} {
		if response, body := app.Do(bad[0], bad[1], bad[2]); response.StatusCode != http.StatusBadRequest || !strings.Contains(body, bad[3]) {
			r.Errorf("%.60s: %s %s", bad, response.Status, body)
		}
	}
}

func TestUnderServe(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	testkit.WriteCertificate(t, filepath.Join(dir, "cert"), filepath.Join(dir, "key"))
	cert := string(testkit.Must(os.ReadFile(filepath.Join(dir, "cert")))(t))
	newKey := func(args ...string) (key aws.Credentials) {
		printed, _ := r.sandpit(0, "", append([]string{"keys", "create", "--json"}, args...)...)
		testkit.Check(t, json.Unmarshal([]byte(printed), &key))
		return key
	}
	admin, own, other := newKey("admin"), newKey("own", "--image", "shop-box-dev"), newKey("other", "--image", "another")
	server := testkit.Must(harness.Start(r.project.Command(r.ctx, "serve", "--listen", "127.0.0.1:0", "--domain", "vm.test", "--spares", "0", "--terminate-on-stop",
		"--accept-no-limits", "--log-format", "json", "--tls-cert", filepath.Join(dir, "cert"), "--tls-key", filepath.Join(dir, "key"))))(t)
	t.Cleanup(func() { testkit.Check(t, server.Interrupt()) })
	r.endpoint = r.awaitServer(server)
	settings := func(key aws.Credentials) aws.Config {
		return testkit.Must(config.LoadDefaultConfig(r.ctx, config.WithRegion("us-east-1"),
			config.WithCredentialsProvider(credentials.StaticCredentialsProvider{Value: key}), config.WithCustomCABundle(strings.NewReader(cert))))(t)
	}
	r.client, r.flags = testkit.Must(client.New(settings(own), r.endpoint))(t), []string{"--endpoint", r.endpoint}
	r.project.Env = []string{"AWS_ACCESS_KEY_ID=" + admin.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + admin.SecretAccessKey, "AWS_CA_BUNDLE=" + filepath.Join(dir, "cert")}
	r.sandpit(0, "", "deploy")

	r.run("Suspend", testSuspend)
	r.run("Copy", testCopy)
	r.run("Files", testFiles)
	r.run("Mirror", testMirror)
	r.run("Watch", testWatch)
	r.run("EndMidCall", testEndMidCall)
	r.run("Keys", func(r rig) {
		vm := r.launch(false)
		refused := func(key aws.Credentials, method, route string, payload caller.Payload, want string) {
			as := settings(key)
			if key.AccessKeyID == "" {
				as.Credentials = nil
			}
			err := caller.Caller{URL: r.endpoint, Region: as.Region, Credentials: as.Credentials, HTTP: as.HTTPClient}.Call(r.ctx, method, "/microvms/"+vm.ID+route, payload, nil)
			if err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("%s %s: %v, want %s", method, route, err, want)
			}
		}
		const touch = `{"args": ["sh", "-c", "touch /work/made"]}`
		forged := func(body io.Reader) caller.Payload {
			return caller.Payload{Body: body, Hash: sigv4.Hash([]byte("another"))}
		}
		refused(aws.Credentials{}, http.MethodPost, "/exec", caller.Bytes([]byte(touch)), "MissingAuthenticationToken")
		refused(other, http.MethodPost, "/exec", caller.Bytes([]byte(touch)), "MicroVM not found")
		refused(own, http.MethodPost, "/exec", forged(strings.NewReader(touch)), "does not match")
		refused(own, http.MethodPut, "/file?path=/work/made", forged(strings.NewReader("x")), "does not match")
		refused(own, http.MethodPut, "/archive?path=/work/made", forged(strings.NewReader("")), "does not match")
		r.equal(r.sh(vm, "ls -A /work # s3cret"), "")
		testkit.Check(r, server.Await(r.ctx, `"operation":"Exec","region":"us-east-1","resource":"`+vm.ID+"/cmd-", 1))
		if strings.Contains(server.Stderr.String(), "s3cret") {
			r.Error("the log has a command's arguments")
		}
	})
}
