//go:build linux

// Package crash kills `sandpit serve`, and checks that nothing it acknowledged is lost.
package crash

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// address is free, since the tests have a network of their own and take turns.
const address = "127.0.0.1:9100"

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

// site is a state directory, and whichever server is running on it.
type site struct {
	harness.Project
	t      *testing.T
	ctx    context.Context
	api    *sdk.Client
	server *harness.Process
}

// newSite fails the test, at its end, if sandpit has left anything behind.
func newSite(t *testing.T) *site {
	testkit.NeedGuests(t)
	project, err := harness.NewScratchProject(testkit.Programs(t), probe.Package, "")
	testkit.Check(t, err)
	s := &site{Project: project, t: t, ctx: context.Background(), api: sdk.New(sdk.Options{
		BaseEndpoint: aws.String("http://" + address), Region: "us-east-1", Credentials: aws.AnonymousCredentials{}, HTTPClient: newClient(),
	})}

	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	testkit.Check(t, errors.Join(archive.AddFS(os.DirFS(filepath.Join(s.Dir, "app"))), archive.Close()))
	s3 := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(zipped.Bytes()) }))
	s.Env = []string{"AWS_ENDPOINT_URL_S3=" + s3.URL}

	t.Cleanup(func() {
		defer s3.Close()
		if t.Failed() {
			t.Logf("the last server said:\n%s", s.server.Stderr.String())
		}
		s.crash()
		s.start("--terminate-on-stop")
		testkit.Check(t, s.server.Interrupt())
		s.wantLeft(0, 0)
		if sessions := s.glob("sessions/*"); len(sessions) > 0 {
			t.Errorf("left behind: %v", sessions)
		}
		testkit.Check(t, project.Remove())
	})
	return s
}

// newClient reaches every host at the server's address, and keeps no connection for a crash to break.
func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", address)
	}}}
}

func (s *site) start(flags ...string) {
	s.t.Helper()
	testkit.Check(s.t, s.tryStart(flags...))
}

// tryStart returns once the server is ready or has ended.
func (s *site) tryStart(flags ...string) error {
	s.t.Helper()
	args := []string{"serve", "--listen", address, "--no-auth", "--artifact-bucket", "artifacts", "--accept-no-limits", "--spares", "0"}
	s.server = testkit.Must(harness.Start(s.Command(s.ctx, append(args, flags...)...)))(s.t)
	ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
	defer cancel()
	_, err := s.server.AwaitReady(ctx)
	if err != nil {
		s.crash()
	}
	return err
}

func (s *site) crash() {
	_ = s.server.Cmd.Process.Kill() // it may have been stopped
	_ = s.server.Wait()
}

// reboot kills the server and all that it started.
func (s *site) reboot() {
	s.crash()
	testkit.Eventually(s.t, "every guest is gone", func() bool {
		processes := s.processes()
		for pid := range processes {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have gone with its parent
		}
		return len(processes) == 0
	})
}

// processes gives the directory of each process that is part of one of the site's sandboxes.
func (s *site) processes() map[int]string {
	found := map[int]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		for arg := range strings.SplitSeq(string(text), "\x00") {
			if strings.Contains(arg, s.Home+"/") {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				found[pid] = arg
			}
		}
	}
	return found
}

func (s *site) glob(pattern string) []string {
	return testkit.Must(filepath.Glob(filepath.Join(s.Home, pattern)))(s.t)
}

// wantLeft waits until no sandbox, directory, mount or cgroup is left beyond those of so many guests and snapshots.
func (s *site) wantLeft(guests, snapshots int) {
	s.t.Helper()
	testkit.Eventually(s.t, "there are "+strconv.Itoa(guests)+" guests and "+strconv.Itoa(snapshots)+" snapshots", func() bool {
		var sandboxes []string
		for _, dir := range s.processes() {
			if !slices.Contains(sandboxes, dir) {
				sandboxes = append(sandboxes, dir)
			}
		}
		return len(sandboxes) == guests && len(s.glob("serve/*/gvisor/guests/*")) == guests && len(s.glob("serve/*/suspended/*")) == snapshots
	})
	if mounts := testkit.Must(os.ReadFile("/proc/self/mountinfo"))(s.t); strings.Contains(string(mounts), s.Home) {
		s.t.Errorf("a mount is left:\n%s", mounts)
	}
}

func (s *site) beginImage(name string) (arn string) {
	s.t.Helper()
	on, seconds := types.HookStateEnabled, aws.Int32(60)
	return *testkit.Must(s.api.CreateMicrovmImage(s.ctx, &sdk.CreateMicrovmImageInput{
		Name: &name, CodeArtifact: &types.CodeArtifactMemberUri{Value: "s3://artifacts/probe.zip"},
		BaseImageArn: aws.String("arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1"), BuildRoleArn: aws.String("arn:aws:iam::123456789012:role/builder"),
		Hooks: &types.Hooks{Port: aws.Int32(8080), MicrovmImageHooks: &types.MicrovmImageHooks{Ready: on}, MicrovmHooks: &types.MicrovmHooks{
			Run: on, RunTimeoutInSeconds: seconds, Suspend: on, SuspendTimeoutInSeconds: seconds, Resume: on, ResumeTimeoutInSeconds: seconds,
		}},
	}))(s.t).ImageArn
}

func (s *site) settledImage(arn string) (state types.MicrovmImageState) {
	s.t.Helper()
	testkit.Eventually(s.t, arn+" settles", func() bool {
		state = testkit.Must(s.api.GetMicrovmImage(s.ctx, &sdk.GetMicrovmImageInput{ImageIdentifier: &arn}))(s.t).State
		return !strings.HasSuffix(string(state), "ING")
	})
	return state
}

func (s *site) createImage(name string) (arn string) {
	s.t.Helper()
	arn = s.beginImage(name)
	if state := s.settledImage(arn); state != types.MicrovmImageStateCreated {
		s.t.Fatalf("%s is %s", name, state)
	}
	return arn
}
