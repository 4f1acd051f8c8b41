//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/awsfront"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	// region is not the default, so that a command which loses it fails.
	region       = "eu-west-1"
	sharedBucket = "serverless-framework-deployments-" + region + "-test"
)

// backends are moto and a `sandpit serve`, which have one account, the server's. They are slow to start, so tests share them.
type backends struct {
	key aws.Credentials
	// moto and server are URLs, and settings and microVMs go straight to them.
	moto, server string
	settings     aws.Config
	microVMs     *lambdamicrovms.Client
}

func newBackends(t *testing.T) *backends {
	cli, mirror := testrun.NewCLI(t), nodeMirror(t)
	moto := proxyTo(t, testkit.Moto(t))
	b := &backends{moto: serve(t, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("X-Moto-Account-Id", arn.LocalAccount)
		moto.ServeHTTP(w, r)
	})}
	testkit.Check(t, json.Unmarshal([]byte(cli.Run("keys", "create", "--json", "admin")), &b.key))
	b.settings = aws.Config{Region: region, BaseEndpoint: &b.moto, Credentials: credentials.StaticCredentialsProvider{Value: b.key}}

	// The server must know the bucket's name when it starts. The first deploy still creates the bucket.
	testkit.Must(ssm.NewFromConfig(b.settings).PutParameter(t.Context(), &ssm.PutParameterInput{
		Name: aws.String(bucket.SharedParameter), Type: ssmtypes.ParameterTypeString, Value: aws.String(`{"bucketName": "` + sharedBucket + `"}`),
	}))(t)
	cli.Env = []string{"AWS_ENDPOINT_URL=" + b.moto, "AWS_ENDPOINT_URL_STS=" + b.moto, "AWS_REGION=" + region}
	server := testrun.Start(t, cli.Command(context.Background(), "serve", "--listen", "127.0.0.1:0", "--domain", "vm.test", "--spares", "0",
		"--terminate-on-stop", "--accept-no-limits", "--log-format", "json", "--artifact-bucket", sharedBucket, "--registry-mirror", mirror))
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	testkit.Check(t, server.Await(ctx, `"msg":"ready"`, 1))
	b.server = find(t, `"endpoint":"([^"]+)"`, server.Stderr.String())
	b.microVMs = lambdamicrovms.NewFromConfig(b.settings, func(o *lambdamicrovms.Options) { o.BaseEndpoint = &b.server })
	return b
}

// nodeMirror serves Debian, which has Node, as the example's base. It adds the example's user.
func nodeMirror(t *testing.T) (address string) {
	const users = "root:x:0:0::/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/bash\n"
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	testkit.Check(t, archive.WriteHeader(&tar.Header{Name: "etc/passwd", Mode: 0o644, Size: int64(len(users))}))
	testkit.Must(io.WriteString(archive, users))(t)
	testkit.Check(t, archive.Close())
	registry := bases.NewRegistry(t)
	registry.Add("docker/library/node:24-slim", []string{"PATH=/usr/sbin:/usr/bin"}, bases.Debian.Layer(t), static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	return registry.Address
}

// standIn is one test's way to the backends. It joins them where AWS's services call each other, and can spoil a call.
type standIn struct {
	*backends
	t *testing.T
	// front has the MicroVMs API, and url every other service.
	front            *awsfront.Front
	url              string
	toMoto, toServer http.Handler

	// ignoreLogGroup treats each launch as if it named none, and denyDeleteStack refuses as IAM would.
	ignoreLogGroup, denyDeleteStack atomic.Bool
	// holdShells keeps each request for a shell's token waiting until its caller gives up, and held says that one has come.
	holdShells, held atomic.Bool

	// mu also makes the calls to moto wait for a build or a deletion, as sandpit would wait for the stack.
	mu       sync.Mutex
	launches []*launch
	// calls names those that went to moto.
	calls []string
}

func (b *backends) newStandIn(t *testing.T) *standIn {
	s := &standIn{backends: b, t: t, toMoto: proxyTo(t, b.moto), toServer: proxyTo(t, b.server)}
	s.front, s.url = awsfront.New(t, serve(t, s.serveMicroVMs)), serve(t, s.serveOthers)
	return s
}

func (s *standIn) serveMicroVMs(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/microvms"):
		s.check(s.runMicroVM(w, r))
	case s.holdShells.Load() && strings.HasSuffix(r.URL.Path, "/shell-auth-token"):
		peekBody(r) // a server notices a hang-up only after that
		s.held.Store(true)
		<-r.Context().Done()
	default:
		s.toServer.ServeHTTP(w, r)
	}
}

func (s *standIn) serveOthers(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// As on AWS, the work goes on if the caller hangs up.
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	r = r.WithContext(ctx)

	call, form := identify(r)
	s.calls = append(s.calls, call)
	switch {
	case call == "SimulatePrincipalPolicy", call == "DeleteStack" && s.denyDeleteStack.Load(): // moto has no simulator
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>The stand-in refuses this</Message></Error></ErrorResponse>")
	case call == "CreateStack":
		s.toMoto.ServeHTTP(w, r)
		s.check(s.createImage(ctx, form.Get("StackName")))
	case call == "DeleteStack":
		s.check(s.deleteImage(ctx, form.Get("StackName")))
		s.toMoto.ServeHTTP(w, r)
	case call == "FilterLogEvents":
		s.toMoto.ServeHTTP(w, r)
		s.check(s.deliverLogsLocked(ctx)) // afterwards, so that they are always late
	default:
		s.toMoto.ServeHTTP(w, r)
	}
}

// check is for handlers, which may not end the test.
func (s *standIn) check(err error) {
	if err != nil {
		s.t.Errorf("the stand-in: %v", err)
	}
}

// identify returns an operation's name, or for S3 the method. It also respells a TemplateURL, since moto finds a bucket in
// a path only under localhost.
func identify(r *http.Request) (call string, form url.Values) {
	if _, operation, found := strings.Cut(r.Header.Get("X-Amz-Target"), "."); found {
		return operation, nil
	}
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return r.Method, nil
	}
	body := strings.ReplaceAll(string(peekBody(r)), "127.0.0.1", "localhost") // which is as long
	r.Body = io.NopCloser(strings.NewReader(body))
	form, _ = url.ParseQuery(body) // moto refuses a bad one
	return form.Get("Action"), form
}

func peekBody(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body) // the backend refuses a short one
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func proxyTo(t *testing.T, target string) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(target))(t))
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return proxy
}
