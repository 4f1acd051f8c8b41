//go:build unix

// Package deploy drives the built sandpit against moto, with a stand-in for what that lacks.
package deploy

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// timeout guards against a hang, and measures nothing.
const timeout = 2 * time.Minute

// TestOnAWS shares one moto, which is slow to warm up, and empties it for each case.
func TestOnAWS(t *testing.T) {
	moto, programs := testkit.Moto(t), testkit.Programs(t)
	for _, test := range []func(*project){
		deployUpdateAndSkip, changeSets, dryRun, packageThenDeploy, namedBucket, bucketInStack, sweep,
		failedBuild, versionQuota, busyStack, rolledBackStack, stackInReview, takeover, inheritedVariables,
		remove, prune, automaticPrune, variables, refusals,
		zipInUse, anotherStagesStack, objectsWithoutStack, functions, functionUpdates, functionTakeover,
		invalidChangeSet, invalidCreation, invalidUpdate, refusedConnector, profileWithMFA, keyAlone,
		doctorPermissions, doctorDoubts, doctorOldTrust, doctorLostBucket, doctorPolicy, doctorCallers, doctorAccount,
	} {
		name := filepath.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())[1:]
		t.Run(name, func(t *testing.T) {
			p := newProject(t, programs)
			p.aws = newAccount(t, moto)
			p.Env = append(p.Env, "AWS_ENDPOINT_URL="+p.aws.url, "AWS_ENDPOINT_URL_STS="+p.aws.url)
			test(p)
		})
	}
}

// project is the service "shop", with one sandbox, "app".
type project struct {
	harness.Project
	t   testing.TB
	aws *account
}

func newProject(t testing.TB, programs string) *project {
	p := &project{t: t, Project: harness.Project{
		Programs: programs, Dir: t.TempDir(), Home: filepath.Join(t.TempDir(), "state"),
		Env: []string{"SLS_AWS_MONITORING_FREQUENCY=5"},
	}}
	p.configure("", "")
	p.write("app/Dockerfile", harness.ScratchDockerfile)
	p.write("app/app", "first")
	return p
}

// configure adds one line to the provider, and any text after the sandbox's first key.
func (p *project) configure(provider, rest string) {
	p.write("serverless.yml", "service: shop\nprovider:\n  name: aws\n  "+provider+"\nsandboxes:\n  app:\n    artifact: ./app\n"+rest+"\n")
}

func (p *project) write(name, content string) {
	testkit.WriteTree(p.t, p.Dir, map[string]string{name: content})
}

func (p *project) read(name string) string {
	p.t.Helper()
	content, err := os.ReadFile(filepath.Join(p.Dir, name))
	testkit.Check(p.t, err)
	return string(content)
}

// output is what a command printed.
type output struct {
	t              testing.TB
	stdout, stderr string
}

func (p *project) run(command string, wantSuccess bool) output {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), timeout)
	defer cancel()
	process, err := harness.Start(p.Command(ctx, strings.Fields(command)...))
	testkit.Check(p.t, err)
	if err := process.Wait(); (err == nil) != wantSuccess {
		p.t.Fatalf("sandpit %s: %v\n%s", command, process.Cmd.ProcessState, &process.Stderr)
	}
	if p.aws != nil {
		p.checkActions(command)
	}
	return output{p.t, process.Stdout.String(), process.Stderr.String()}
}

func (p *project) succeeds(command string) output { p.t.Helper(); return p.run(command, true) }
func (p *project) fails(command string) output    { p.t.Helper(); return p.run(command, false) }

func (o output) says(texts ...string) output {
	o.t.Helper()
	testkit.Contains(o.t, o.stderr, texts...)
	return o
}

func (o output) omits(texts ...string) output {
	o.t.Helper()
	for _, text := range texts {
		if strings.Contains(o.stderr, text) {
			o.t.Errorf("did not want %q in:\n%s", text, o.stderr)
		}
	}
	return o
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// must unwraps a call of the test's own that has no reason to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
