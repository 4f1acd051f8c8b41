//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// frontEnd makes `sandpit serve` pass for AWS, whose endpoints are slow to reach a new MicroVM.
type frontEnd struct {
	url string
	// undelivered is how many more requests to an app get a 502.
	undelivered atomic.Int32
	signer      atomic.Value
	// whileLaunching is called before the reply to RunMicrovm.
	whileLaunching atomic.Pointer[func()]
	// launched is the body of the latest RunMicrovm.
	launched atomic.Value
}

func newFrontEnd(t *testing.T, s *server) *frontEnd {
	f := &frontEnd{}
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(s.endpoint))(t))
	proxy.ModifyResponse = func(response *http.Response) error {
		if hook := f.whileLaunching.Load(); hook != nil && response.Request.Method == http.MethodPost && strings.HasSuffix(response.Request.URL.Path, "/microvms") {
			(*hook)()
		}
		return nil
	}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/microvms") {
			body, _ := io.ReadAll(r.Body) // the server refuses one that is cut short
			r.Body = io.NopCloser(bytes.NewReader(body))
			f.launched.Store(string(body))
		}
		if key, _ := signerOf(r); key != "" {
			f.signer.Store(key)
		} else if f.undelivered.Add(-1) >= 0 {
			w.Header().Set(client.ErrorHeader, "MICROVM_CONNECT_FAILED")
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	f.url = web.URL
	return f
}

func (p *project) addProfile(name, key string) {
	testkit.WriteTree(p.t, filepath.Dir(p.Home), map[string]string{
		".aws/credentials": fmt.Sprintf("[%s]\naws_access_key_id = %s\naws_secret_access_key = test\n", name, key),
	})
}

func TestCommandsAgainstAWS(t *testing.T) {
	account := newAWSAccount(t)
	service := account.project(t, "service: shop\n"+sandboxWith("observability: { logs: { logGroup: /custom/group } }")+"  fresh: { artifact: ./app }\n")
	uri := service.newBucket().putProbe(nil)
	s := service.serve()
	front := newFrontEnd(t, s)
	service.Env = append(service.Env, "AWS_ENDPOINT_URL_LAMBDA_MICROVMS="+front.url)
	service.addProfile("work", "WORKKEY")
	account.createStack("shop-dev", fmt.Sprintf(`{
		"Resources": {"Group": {"Type": "AWS::Logs::LogGroup", "Properties": {"LogGroupName": "/custom/group"}}},
		"Outputs": {"AppImageIdentifier": {"Value": %q}, "AppExecutionRoleArn": {"Value": %q}}}`,
		s.createImage(imageInput("shop-app-dev", uri)), roleARNs+"own"))

	t.Run("MicroVM commands", func(t *testing.T) {
		p := service.in(t)
		microVMCommands(t, p, []string{"--sandbox", "app"}, "--aws-profile", "work")
		if stack, api := account.signer("cloudformation"), front.signer.Load(); stack != "WORKKEY" || api != "WORKKEY" {
			t.Errorf("the stack was read with %s, and the API called with %s", stack, api)
		}
		id := strings.TrimSpace(p.succeed("run", "--aws", "--sandbox", "app"))
		if role := testkit.Must(s.api.GetMicrovm(p.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &id}))(t).ExecutionRoleArn; role == nil || *role != roleARNs+"own" {
			t.Errorf("it was launched with the role %v", role)
		}
		forward := p.start("forward", "--aws", id, "0:8080")
		testkit.Check(t, forward.Await(p.ctx, "Forwarding", 1))
		testkit.Eventually(t, "forward has printed its URL", func() bool { return forward.Stdout.String() != "" })
		testkit.Contains(t, testkit.App{T: t, Client: http.DefaultClient, URL: strings.TrimSpace(forward.Stdout.String())}.State().Host, ".vm.test")
	})

	t.Run("launches name the log group, and invoke allows for a silent request", func(t *testing.T) {
		p := service.in(t)
		const logging = `"logging":{"cloudWatch":{"logGroup":"/custom/group"}}`
		p.succeed("terminate", "--aws", strings.TrimSpace(p.succeed("run", "--aws", "--sandbox", "app")))
		testkit.Contains(t, front.launched.Load().(string), logging)
		p.succeed("invoke", "--aws", "--sandbox", "app", "-p", "/echo")
		testkit.Contains(t, front.launched.Load().(string), logging, `"maxIdleDurationSeconds":3600`)
		p.succeed("invoke", "--aws", "--sandbox", "app", "-p", "/echo", "--idle", "8h")
		testkit.Contains(t, front.launched.Load().(string), `"maxIdleDurationSeconds":28800`)
		testkit.Contains(t, p.fail("invoke", "--aws", "--sandbox", "app", "--idle", "9h"), "from 1m to 8h")
	})

	t.Run("invoke sends its body again after a 502", func(t *testing.T) {
		p := service.in(t)
		p.write("body.txt", "a body")
		for _, flags := range [][]string{{"--data", "a body"}, {"--data-file", "body.txt"}} {
			front.undelivered.Store(2)
			if got := p.succeed(append([]string{"invoke", "--sandbox", "app", "-p", "/echo"}, flags...)...); got != fmt.Sprintf("%x\n", sha256.Sum256([]byte("a body"))) {
				t.Errorf("%v: got %q", flags, got)
			}
		}
		testkit.Contains(t, p.fail("invoke", "--sandbox", "fresh"), "Using AWS in us-east-1", "sandbox fresh is not deployed")
	})

	t.Run("Ctrl-C terminates", func(t *testing.T) {
		p := service.in(t)
		live := func() string { return p.succeed("ps", "--aws", "--json") }
		testkit.Eventually(t, "earlier MicroVMs have settled", func() bool { return !strings.Contains(live(), "TERMINATING") })
		before := live()

		front.undelivered.Store(0)
		waiting := p.start("invoke", "--aws", "--sandbox", "app", "-p", "/echo?delay=1h")
		testkit.Eventually(t, "the request is on its way", func() bool { return front.undelivered.Load() < 0 })
		if waiting.Interrupt() == nil {
			t.Error("an interrupted invoke succeeded")
		}

		launching := make(chan *harness.Process, 1)
		front.whileLaunching.Store(new(func() {
			_ = (<-launching).Cmd.Process.Signal(os.Interrupt)
			time.Sleep(200 * time.Millisecond) // so that the signal comes first
		}))
		run := p.start("run", "--aws", "--sandbox", "app")
		launching <- run
		if run.Wait() == nil {
			t.Error("an interrupted run succeeded")
		}
		testkit.Eventually(t, "both have been terminated", func() bool { return live() == before })
	})

	t.Run("logs", func(t *testing.T) {
		p := service.in(t)
		const id = "microvm-01234567-89ab-cdef-0123-456789abcdef"
		cloudWatch, group, stream := cloudwatchlogs.NewFromConfig(account.settings), "/custom/group", "2026/01/31[1.0]"+id
		testkit.Must(cloudWatch.CreateLogStream(p.ctx, &cloudwatchlogs.CreateLogStreamInput{LogGroupName: &group, LogStreamName: &stream}))(t)
		write := func(message string) {
			testkit.Must(cloudWatch.PutLogEvents(p.ctx, &cloudwatchlogs.PutLogEventsInput{
				LogGroupName: &group, LogStreamName: &stream, LogEvents: []logtypes.InputLogEvent{{Message: &message, Timestamp: new(time.Now().UnixMilli())}},
			}))(t)
		}
		write("calm\n")
		tail := p.start("logs", "--sandbox", "app", "--tail", "--interval", "20")
		testkit.Eventually(t, "the tail has the past", func() bool { return tail.Stdout.String() != "" })
		write("ERROR \x1b[0m")
		testkit.Eventually(t, "the tail follows", func() bool { return strings.Contains(tail.Stdout.String(), "ERROR") })
		testkit.Check(t, tail.Interrupt())
		if got := tail.Stdout.String(); !strings.HasPrefix(got, "calm\nERROR ") || strings.Count(got, "\n") != 2 {
			t.Errorf("the tail showed %q", got)
		}

		var line struct {
			Time               time.Time
			MicrovmID, Message string
		}
		testkit.Check(t, json.Unmarshal([]byte(p.succeed("logs", "--sandbox", "app", "--filter", "ERROR", "--json", "--aws-profile", "work")), &line))
		if line.Time.IsZero() || line.MicrovmID != id || line.Message != "ERROR \x1b[0m" || account.signer("logs") != "WORKKEY" {
			t.Errorf("got %+v, signed by %s", line, account.signer("logs"))
		}
		testkit.Contains(t, p.fail("logs", "--sandbox", "fresh"), "no log group /aws/lambda-microvms/shop-fresh-dev")
		testkit.Contains(t, p.fail("logs", "--sandbox", "app", "--local", "--filter", "{ $.a"), "--filter: at character 6")

		if fleet.StandsIn() { // whose logs are in its database
			return
		}
		// The server has built this image, so there are local logs to turn to.
		fallBack := p.start("logs", "--image", "shop-app-dev")
		testkit.Check(t, fallBack.Wait())
		testkit.Contains(t, fallBack.Stderr.String()+fallBack.Stdout.String(), "Using the local logs, since there is no log group", "probe starting")
		testkit.Contains(t, p.fail("logs", "--image", "shop-app-dev", "--aws"), "no log group")
	})
}
