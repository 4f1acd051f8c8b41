//go:build linux

// Package serve tests `sandpit serve` as an operator runs it: with TLS and keys, and deployed to from elsewhere.
package serve

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const imageARNs = "arn:aws:lambda:us-east-1:000000000000:microvm-image:"

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

// site is a server, and a developer who shares no state with it.
type site struct {
	t                   *testing.T
	ctx                 context.Context
	operator, developer harness.Project
	server              *harness.Process
	endpoint            string
	certFile, keyFile   string
	admin               aws.Credentials
}

func newSite(t *testing.T, sandboxes string) *site {
	testkit.NeedGuests(t)
	project, err := harness.NewScratchProject(testkit.Programs(t), testkit.Module+"/e2e/serve/testdata/app", "")
	testkit.Check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute) // guards against a hang
	t.Cleanup(func() {
		cancel()
		testkit.Check(t, project.Remove())
	})
	dir := t.TempDir()
	s := &site{t: t, ctx: ctx, operator: project, developer: project, certFile: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	s.developer.Home = filepath.Join(dir, "state")
	s.configure(sandboxes)
	s.renewCertificate()
	s.admin = s.newKey("admin")
	s.signAs(s.admin)
	return s
}

func (s *site) configure(sandboxes string) {
	testkit.WriteTree(s.t, s.developer.Dir, map[string]string{"serverless.yml": "service: shop\nprovider: { name: aws }\nsandboxes:\n" + sandboxes})
}

// renewCertificate writes a new one, which is its own CA and names no endpoint.
func (s *site) renewCertificate() { testkit.WriteCertificate(s.t, s.certFile, s.keyFile) }

func (s *site) newKey(args ...string) (key aws.Credentials) {
	printed := testkit.Must(s.operator.Command(s.ctx, append([]string{"keys", "create", "--json"}, args...)...).Output())(s.t)
	testkit.Check(s.t, json.Unmarshal(printed, &key))
	return key
}

// signAs sets the key of the developer's commands.
func (s *site) signAs(key aws.Credentials) {
	s.developer.Env = []string{"AWS_ACCESS_KEY_ID=" + key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + key.SecretAccessKey, "AWS_CA_BUNDLE=" + s.certFile}
}

// settings are the SDK's, with a key and trust in the present certificate.
func (s *site) settings(key aws.Credentials) aws.Config {
	return testkit.Must(config.LoadDefaultConfig(s.ctx,
		config.WithRegion("us-east-1"), config.WithBaseEndpoint(s.endpoint), config.WithRetryMaxAttempts(1),
		config.WithCredentialsProvider(credentials.StaticCredentialsProvider{Value: key}),
		config.WithCustomCABundle(strings.NewReader(string(testkit.Must(os.ReadFile(s.certFile))(s.t))))))(s.t)
}

func (s *site) start(project harness.Project, args ...string) *harness.Process {
	process := testkit.Must(harness.Start(project.Command(s.ctx, args...)))(s.t)
	s.t.Cleanup(func() {
		_ = process.Interrupt() // a test that cares how it ends has looked
		if s.t.Failed() {
			s.t.Logf("sandpit %s:\n%s", args, process.Stderr.String())
		}
	})
	return process
}

// serve starts the server, in place of any earlier one.
func (s *site) serve(args ...string) {
	if s.server != nil {
		testkit.Check(s.t, s.server.Interrupt())
	}
	s.server = s.start(s.operator, slices.Concat([]string{
		"serve", "--listen", "127.0.0.1:0", "--domain", "vm.test", "--tls-cert", s.certFile, "--tls-key", s.keyFile,
		"--spares", "0", "--terminate-on-stop", "--accept-no-limits", "--log-format", "json",
	}, args)...)
	testkit.Check(s.t, s.server.Await(s.ctx, `"msg":"ready"`, 1))
	s.endpoint = s.logged("ready")[0].Endpoint
}

type logLine struct{ Msg, Endpoint, Key, Operation, Resource, Outcome string }

// logged also checks that every line is JSON.
func (s *site) logged(message string) (lines []logLine) {
	for text := range strings.Lines(s.server.Stderr.String()) {
		var line logLine
		if testkit.Check(s.t, json.Unmarshal([]byte(text), &line)); line.Msg == message {
			lines = append(lines, line)
		}
	}
	return lines
}

// exit runs a developer's command against the server, and returns its stdout and then its stderr.
func (s *site) exit(code int, command string) string {
	s.t.Helper()
	process := s.start(s.developer, append(strings.Fields(command), "--endpoint", s.endpoint)...)
	if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("sandpit %s ended with %v, want exit code %d", command, err, code)
	}
	return process.Stdout.String() + process.Stderr.String()
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("found %q in:\n%s", part, text)
		}
	}
}
