//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	baseImage = "arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1"
	buildRole = "arn:aws:iam::123456789012:role/builder"
	imageARNs = "arn:aws:lambda:us-east-1:000000000000:microvm-image:"
)

func managedConnector(name string) string {
	return "arn:aws:lambda:us-east-1:aws:network-connector:aws-network-connector:" + name
}

// bucket stands in for S3, with one bucket named artifacts.
type bucket struct {
	t       *testing.T
	objects sync.Map
}

// newBucket aims the project's sandpit at it.
func (p *project) newBucket() *bucket {
	b := &bucket{t: p.t}
	s3 := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := "NoSuchBucket"
		if key, ours := strings.CutPrefix(r.URL.Path, "/artifacts/"); ours {
			if object, found := b.objects.Load(key); found {
				_, _ = w.Write(object.([]byte))
				return
			}
			code = "NoSuchKey"
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	}))
	p.t.Cleanup(s3.Close)
	p.Env = append(p.Env, "AWS_ENDPOINT_URL_S3="+s3.URL)
	return b
}

// put stores a zip of executable files, and returns its URI.
func (b *bucket) put(key string, files map[string]string) string {
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for name, content := range files {
		header := &zip.FileHeader{Name: name}
		header.SetMode(0o755)
		file, err := archive.CreateHeader(header)
		testkit.Check(b.t, err)
		_, err = file.Write([]byte(content))
		testkit.Check(b.t, err)
	}
	testkit.Check(b.t, archive.Close())
	b.objects.Store(key, zipped.Bytes())
	return "s3://artifacts/" + key
}

// putProbe stores the probe's image, which has a shell if extra brings bin/sh.
func (b *bucket) putProbe(extra map[string]string) string {
	program, err := probeProgram()
	testkit.Check(b.t, err)
	files := map[string]string{"Dockerfile": strings.Replace(harness.ScratchDockerfile, "app /app", ". /", 1), "app": string(program)}
	for name, content := range extra {
		files[name] = content
	}
	return b.put("probe.zip", files)
}

// serve starts `sandpit serve` on a free port.
func (p *project) serve(args ...string) *server {
	p.t.Helper()
	s := p.connect(p.start(append([]string{
		"serve", "--listen", "127.0.0.1:0", "--no-auth", "--domain", "vm.test", "--artifact-bucket", "artifacts,gone", "--spares", "1",
		"--terminate-on-stop", "--accept-no-limits",
	}, args...)...))
	// Every endpoint is at the API's address, and is named in Host alone.
	s.endpoints = &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", strings.TrimPrefix(s.endpoint, "http://"))
	}}}
	return s
}

func imageInput(name, uri string) *sdk.CreateMicrovmImageInput {
	return &sdk.CreateMicrovmImageInput{
		Name: &name, BaseImageArn: aws.String(baseImage), BuildRoleArn: aws.String(buildRole), CodeArtifact: &types.CodeArtifactMemberUri{Value: uri},
	}
}

func updateInput(image, uri string, environment map[string]string) *sdk.UpdateMicrovmImageInput {
	return &sdk.UpdateMicrovmImageInput{
		ImageIdentifier: &image, BaseImageArn: aws.String(baseImage), BuildRoleArn: aws.String(buildRole),
		CodeArtifact: &types.CodeArtifactMemberUri{Value: uri}, EnvironmentVariables: environment,
	}
}

// settled waits until the image is in no passing state, which must leave it in want.
func (s *server) settled(image string, want types.MicrovmImageState) (found *sdk.GetMicrovmImageOutput) {
	s.t.Helper()
	testkit.Eventually(s.t, image+" settles", func() bool {
		found = testkit.Must(s.api.GetMicrovmImage(s.ctx, &sdk.GetMicrovmImageInput{ImageIdentifier: &image}))(s.t)
		return !strings.HasSuffix(string(found.State), "ING")
	})
	if found.State != want {
		s.t.Fatalf("%s is %s, want %s", image, found.State, want)
	}
	return found
}

// createImage returns the ARN of an image that has been built.
func (s *server) createImage(input *sdk.CreateMicrovmImageInput) string {
	s.t.Helper()
	return *s.settled(*testkit.Must(s.api.CreateMicrovmImage(s.ctx, input))(s.t).ImageArn, types.MicrovmImageStateCreated).ImageArn
}

// failure takes the results of a call that must not.
func failure[T any](_ T, err error) error { return err }

func TestServeRefusesToStartUnsafely(t *testing.T) {
	p := newProject(t, sandboxWith())
	testkit.Contains(t, p.fail("serve", "--listen", "0.0.0.0:0"), "--tls-cert", "--behind-tls-proxy")
	testkit.Contains(t, p.fail("serve", "--no-auth", "--behind-tls-proxy"), "anyone who reaches the proxy")
	testkit.Contains(t, p.fail("serve", "--tls-cert", "serverless.yml", "--tls-key", "serverless.yml"), "PEM files")
	testkit.Contains(t, p.fail("serve", "--no-auth", "--listen", "0.0.0.0:0"), "loopback")
	testkit.Contains(t, p.fail("serve", "--no-auth", "--domain", "https://vm.test"), "bare host name")
	p.serve()
	testkit.Contains(t, p.fail("serve", "--no-auth", "--listen", "127.0.0.1:0"), "another `sandpit serve`")
}

func TestServeRoutesByHost(t *testing.T) {
	s := newProject(t, sandboxWith()).serve()
	for host, want := range map[string]string{
		"unknown.vm.test": "403 Token authentication failed",
		"evil.example":    `403 {"Message":"This API answers only`,
		"localhost":       `200 {"items":[],"nextToken":null}`,
	} {
		response, body := testkit.App{T: t, Client: s.endpoints, URL: "http://" + host}.Do(http.MethodGet, "/2025-09-09/microvms", "")
		if got := fmt.Sprint(response.StatusCode, " ", body); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", host, got)
		}
	}
}

// In a fleet, the next connection goes to another gateway.
func TestTheDashboardsAddressWorksForEveryConnection(t *testing.T) {
	s := newProject(t, sandboxWith()).serve()
	_, token, _ := strings.Cut(s.Stderr.String(), "#token=")
	page := testkit.App{
		T: t, Client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, URL: s.endpoint + "/dashboard/api/",
		Header: http.Header{"Authorization": {"Bearer " + strings.Fields(token)[0]}},
	}
	for range 2 {
		page.Must(http.MethodGet, "state", "")
	}
}
