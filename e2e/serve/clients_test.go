//go:build linux

package serve

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/testkit"
)

// hangLimit guards against a hang, and measures nothing.
const hangLimit = 30 * time.Second

func (s *site) trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(testkit.Must(os.ReadFile(s.certFile))(s.t))
	return &tls.Config{RootCAs: roots}
}

func (s *site) signed(key aws.Credentials, method, path, body string) *http.Request {
	request := s.request(method, path, body)
	testkit.Check(s.t, v4.NewSigner().SignHTTP(s.ctx, key, request, sigv4.Hash([]byte(body)), "lambda", "us-east-1", time.Now()))
	return request
}

func (s *site) peakMiB() int {
	status := testkit.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.server.Cmd.Process.Pid)))(s.t)
	return testkit.Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(status)[1])))(s.t) >> 10
}

// streams are a key's calls that never end by themselves.
type streams struct {
	quiet, stalled *http.Response
	uploads        chan string // how each has ended
}

func (s *site) openStreams(t *testing.T, key aws.Credentials, microVM string, http2 bool) streams {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: s.trust(), ForceAttemptHTTP2: http2}}
	path := wire.Prefix + "/microvms/" + microVM
	exec := func(pause string) *http.Response {
		request := s.signed(key, http.MethodPost, path+"/exec", `{"args":["/app","`+pause+`"]}`)
		request.Header.Set("Accept", wire.EventStream)
		response := testkit.Must(client.Do(request))(t)
		t.Cleanup(func() { response.Body.Close() })
		if response.StatusCode != http.StatusOK {
			t.Fatal(response.Status)
		}
		return response
	}
	open := streams{quiet: exec("1h"), stalled: exec("0s"), uploads: make(chan string, 2)}
	for route, method := range map[string]string{path + "/file?path=/upload": http.MethodPut, wire.Prefix + "/services/a/stages/b/images": http.MethodPost} {
		body, sender := io.Pipe()
		t.Cleanup(func() { sender.Close() })
		request := testkit.Must(http.NewRequestWithContext(s.ctx, method, s.endpoint+route, body))(t)
		request.Header.Set(sigv4.PayloadHeader, sigv4.UnsignedPayload)
		request.Header.Set("Expect", "100-continue")
		testkit.Check(t, v4.NewSigner().SignHTTP(s.ctx, key, request, sigv4.UnsignedPayload, "lambda", "us-east-1", time.Now()))
		// Its body is first read once the server has let it in.
		uploader := &http.Client{Transport: &http.Transport{TLSClientConfig: s.trust(), ForceAttemptHTTP2: http2, ExpectContinueTimeout: hangLimit}}
		go func() {
			response, err := uploader.Do(request)
			if err != nil {
				open.uploads <- err.Error()
				return
			}
			open.uploads <- response.Status
		}()
		testkit.Must(io.WriteString(sender, "{"))(t)
	}
	return open
}

func within[T any](t *testing.T, what string, work func() T) T {
	t.Helper()
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case result := <-done:
		return result
	case <-time.After(hangLimit):
		t.Fatalf("%s has not ended", what)
		panic("unreachable")
	}
}

func TestUnrulyClients(t *testing.T) {
	s := newSite(t, sandbox("app"))
	s.serve()
	s.exit(0, "deploy")
	admin := s.api(s.admin)
	launch := func() string {
		return *testkit.Must(admin.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: aws.String(imageARNs + "shop-app-dev")}))(t).MicrovmId
	}
	microVM := launch()

	t.Run("unfinished headers take bounded memory, and keep no one out", func(t *testing.T) {
		before, unfinished := s.peakMiB(), "GET / HTTP/1.1\r\nHost: x\r\nX: "+strings.Repeat("a", 970_000)
		for range 400 {
			conn := testkit.Must(tls.Dial("tcp", strings.TrimPrefix(s.endpoint, "https://"), s.trust()))(t)
			defer conn.Close()
			_, _ = io.WriteString(conn, unfinished) // it may be refused
		}
		large := s.signed(s.admin, http.MethodPost, "/2025-09-09/microvms", "{}"+strings.Repeat(" ", wire.MaxBodyBytes-2))
		large.Header.Set("X-Large", strings.Repeat("a", 1_000_000))
		testkit.Contains(t, s.send(large), "400 ValidationException", "imageIdentifier")
		grown := s.peakMiB() - before
		t.Logf("the server grew by %d MiB", grown)
		if grown > 300 {
			t.Error("which is too much")
		}
	})

	t.Run("the cause of an internal error is only in the log", func(t *testing.T) {
		uploads := filepath.Join(s.operator.Home, "serve", "gvisor", "uploads")
		testkit.Check(t, os.RemoveAll(uploads))
		testkit.Check(t, os.WriteFile(uploads, nil, 0o600))
		defer os.Remove(uploads)
		const body = `{"image":{"name":"new","baseImageArn":"arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1",` +
			`"buildRoleArn":"` + listedRole + `","codeArtifact":{"uri":"upload://1"}}}`
		response := testkit.Must(s.settings(s.admin).HTTPClient.Do(s.signed(s.admin, http.MethodPost, wire.Prefix+"/services/a/stages/b/images", body)))(t)
		defer response.Body.Close()
		id, reply := response.Header.Get("X-Amzn-Requestid"), string(testkit.Must(io.ReadAll(response.Body))(t))
		if response.StatusCode != http.StatusInternalServerError || !strings.Contains(reply, id) || strings.Contains(reply, s.operator.Home) {
			t.Fatalf("got %s for the request %s: %s", response.Status, id, reply)
		}
		logged := regexp.MustCompile(id + ".*" + regexp.QuoteMeta(uploads))
		testkit.Eventually(t, "the cause is logged", func() bool { return logged.MatchString(s.server.Stderr.String()) })
	})

	t.Run("revoking a key cuts what it has open", func(t *testing.T) {
		key := s.newKey("doomed")
		opened := []streams{s.openStreams(t, key, microVM, false), s.openStreams(t, key, microVM, true)}
		testkit.Check(t, s.operator.Command(s.ctx, "keys", "revoke", "doomed").Run())
		for _, open := range opened {
			testkit.Contains(t, within(t, "a quiet exec", func() string {
				output, _ := io.ReadAll(open.quiet.Body)
				return string(output)
			}), "The key was revoked during the call.")
			for range cap(open.uploads) {
				testkit.Contains(t, within(t, "an upload", func() string { return <-open.uploads }), "403")
			}
		}
		testkit.Eventually(t, "even the commands that no one reads have ended", func() bool {
			return !strings.Contains(s.send(s.signed(s.admin, http.MethodGet, wire.Prefix+"/microvms/"+microVM+"/commands", "")), `"running":true`)
		})
	})

	t.Run("stalled clients hold up neither Terminate nor SIGTERM", func(t *testing.T) {
		for _, id := range []string{microVM, launch()} {
			s.openStreams(t, s.admin, id, false)
			s.openStreams(t, s.admin, id, true)
		}
		ctx, cancel := context.WithTimeout(s.ctx, hangLimit)
		defer cancel()
		testkit.Must(admin.TerminateMicrovm(ctx, &sdk.TerminateMicrovmInput{MicrovmIdentifier: &microVM}))(t)
		testkit.Eventually(t, "it has terminated", func() bool {
			return testkit.Must(admin.GetMicrovm(ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &microVM}))(t).State == "TERMINATED"
		})
		testkit.Check(t, s.server.Cmd.Process.Signal(syscall.SIGTERM))
		testkit.Check(t, within(t, "the server", s.server.Wait))
	})
}
