//go:build linux

package agents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

var theApp = client.Launch{Sandbox: "app"}

func TestUnderDev(t *testing.T) {
	s := newProject(t, withRules).dev(t)
	t.Run("fork of a running parent", s.testForkRunning)
	t.Run("fork of a suspended parent", s.testForkSuspended)
	t.Run("fork under traffic", s.testForkUnderTraffic)
	t.Run("fork keeps what exec started", s.testForkKeepsCommands)
	t.Run("fork refusals", s.testForkRefusals)
	t.Run("mcp tools", s.testMCPTools)
	t.Run("mcp endings", s.testMCPEndings)
	t.Run("OpenAPI", s.testOpenAPI)
	t.Run("save", s.testSaveUnderDev) // last, since it stops dev
}

func (s server) api() *lambdamicrovms.Client {
	return lambdamicrovms.New(lambdamicrovms.Options{Region: "us-east-1", BaseEndpoint: &s.endpoint, Credentials: aws.AnonymousCredentials{}})
}

func hooksOf(t *testing.T, vm *client.MicroVM) string {
	t.Helper()
	return strings.Join(slices.Compact(appOf(t, vm).State().HookNames()), " ")
}

func (s server) testForkRunning(t *testing.T) {
	parent := s.launch(t, client.Launch{Sandbox: "app", Payload: "the parent's", Idle: 5 * time.Minute, MaxDuration: time.Hour})
	write(t, parent, "/note", "before")
	before := appOf(t, parent).State()
	token := testkit.Must(s.api().CreateMicrovmAuthToken(s.ctx, &lambdamicrovms.CreateMicrovmAuthTokenInput{
		MicrovmIdentifier: &parent.ID, ExpirationInMinutes: aws.Int32(5), AllowedPorts: []types.PortSpecification{&types.PortSpecificationMemberAllPorts{}},
	}))(t).AuthToken
	statusWithParentsToken := func(vm *client.MicroVM) int {
		direct := testkit.App{T: t, Client: http.DefaultClient, URL: vm.URL().String(), Header: http.Header{"X-Aws-Proxy-Auth": {token["X-aws-proxy-auth"]}}}
		if s.fleet != "" { // its endpoints have no port, and names that nothing resolves
			direct.Client, direct.URL = visitor, "http://"+vm.URL().Hostname()+s.fleet[strings.LastIndex(s.fleet, ":"):]
		}
		response, _ := direct.Do(http.MethodGet, "/bytes?n=1", "")
		return response.StatusCode
	}

	printed, _ := s.run(t, 0, "fork", parent.ID, "--count", "2", "--payload", "a child's")
	family := []*client.MicroVM{parent}
	for _, id := range strings.Fields(printed) {
		family = append(family, s.find(t, id))
	}
	equal(t, "the size of the family", len(family), 3)
	distinct := map[string]bool{}
	for _, vm := range family {
		state := appOf(t, vm).State()
		distinct[vm.ID], distinct[vm.URL().Host], distinct[state.Random] = true, true, true
		equal(t, "the process", state.StartID, before.StartID)
		equal(t, "its count of requests", state.Requests, before.Requests+1)
		equal(t, "the file", read(t, vm, "/note"), "before")
		write(t, vm, "/note", vm.ID)
		if vm == parent {
			equal(t, "the parent's count of hooks", len(state.Hooks), len(before.Hooks))
			equal(t, "the status with its own token", statusWithParentsToken(vm), http.StatusOK)
			continue
		}
		equal(t, "the status with the parent's token", statusWithParentsToken(vm), http.StatusForbidden)
		equal(t, "a child's count of hooks", len(state.Hooks), len(before.Hooks)+1)
		testkit.Contains(t, state.Hooks[len(state.Hooks)-1].Body, vm.ID, "a child's")
		described := testkit.Must(s.api().GetMicrovm(s.ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &vm.ID}))(t)
		equal(t, "its lifetime", *described.MaximumDurationInSeconds, 3600)
		equal(t, "its idle time", *described.IdlePolicy.MaxIdleDurationSeconds, 300)
	}
	equal(t, "the number of distinct ids, endpoints and random values", len(distinct), 9)
	s.terminate(t, parent)
	for _, vm := range family[1:] {
		equal(t, "a child's own write", read(t, vm, "/note"), vm.ID)
	}
}

func (s server) testForkSuspended(t *testing.T) {
	parent := s.launch(t, theApp)
	write(t, parent, "/note", "kept")
	s.suspend(t, parent)
	sleeper := testkit.Must(parent.Fork(s.ctx, client.Fork{Suspended: true}))(t)[0]
	grandchild := testkit.Must(sleeper.Fork(s.ctx, client.Fork{}))(t)[0]
	defer grandchild.Close()
	defer sleeper.Close()
	equal(t, "the file", read(t, grandchild, "/note"), "kept")
	equal(t, "the hooks", hooksOf(t, grandchild), "ready run suspend resume run")
	for _, vm := range []*client.MicroVM{parent, sleeper} {
		equal(t, "the state", testkit.Must(vm.State(s.ctx))(t), client.Suspended)
		testkit.Check(t, errors.Join(vm.Resume(s.ctx), vm.Await(s.ctx, client.Running)))
		equal(t, "the file", read(t, vm, "/note"), "kept")
	}
	equal(t, "the parent's hooks", hooksOf(t, parent), "ready run suspend resume")
}

// A fork cuts the requests in flight. It must leave neither side's network stuck.
func (s server) testForkUnderTraffic(t *testing.T) {
	parent := s.launch(t, theApp)
	ctx, stop := context.WithCancel(s.ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for range 3 {
		callers.Go(func() {
			for ctx.Err() == nil {
				if body, err := harness.Get(ctx, parent, "/bytes?n=200000"); err == nil && len(body) != 200000 {
					t.Errorf("a reply of %d bytes passed for whole", len(body))
				}
			}
		})
	}
	for range 3 {
		child := testkit.Must(parent.Fork(s.ctx, client.Fork{}))(t)[0]
		equal(t, "the process", appOf(t, child).State().StartID, appOf(t, parent).State().StartID)
		s.terminate(t, child)
	}
}

func (s server) testForkKeepsCommands(t *testing.T) {
	parent := s.launch(t, theApp)
	testkit.Must(parent.Start(s.ctx, client.Command{Args: []string{"/tool", "mirror", "/in", "/out"}}))(t)
	child := testkit.Must(parent.Fork(s.ctx, client.Fork{}))(t)[0]
	defer child.Close()
	for _, vm := range []*client.MicroVM{parent, child} {
		write(t, vm, "/in", vm.ID)
		testkit.Eventually(t, "the command has gone on", func() bool { return read(t, vm, "/out") == vm.ID })
	}
}

func (s server) testForkRefusals(t *testing.T) {
	parent := s.launch(t, theApp)
	fork := func(body string) (int, string) {
		response, reply := testkit.App{T: t, Client: http.DefaultClient, URL: s.endpoint}.Do(http.MethodPost, wire.Prefix+"/microvms/"+parent.ID+"/forks", body)
		return response.StatusCode, reply
	}
	_, first := fork(`{"suspended": true, "count": 2, "clientToken": "once"}`)
	_, again := fork(`{"suspended": true, "count": 2, "clientToken": "once"}`)
	equal(t, "the reply to a repeat", again, first)
	var made wire.Forks
	testkit.Check(t, json.Unmarshal([]byte(first), &made))
	equal(t, "the number made", len(made.MicroVMs), 2)
	for _, child := range made.MicroVMs {
		s.terminate(t, s.find(t, child.ID))
	}

	for body, want := range map[string]string{
		`{"count": 0}`: "from 1 to 100", `{"count": 101}`: "from 1 to 100", `{"cuont": 2}`: "cuont", `[`: "not the JSON",
		`{"clientToken": "once"}`: "different request parameters", fmt.Sprintf(`{"runHookPayload": "%4097d"}`, 1): "at most 4096",
	} {
		status, reply := fork(body)
		equal(t, "the status", status, http.StatusBadRequest)
		testkit.Contains(t, reply, want)
	}

	s.terminate(t, parent)
	if _, err := parent.Fork(s.ctx, client.Fork{}); !errors.Is(err, client.ErrTerminated) {
		t.Errorf("a fork of what has ended: %v", err)
	}
	for command, want := range map[string]string{
		"fork microvm-00000000-0000-0000-0000-000000000000": "not found", "fork abcd --count 0": "from 1 to 100",
		"fork abcd --aws": "AWS has no such call", "save abcd --aws": "AWS has no such call", "mcp --name ann --aws": "AWS has no names",
	} {
		_, said := s.run(t, 1, strings.Fields(command)...)
		testkit.Contains(t, said, want)
	}
}

func TestDockerSaysWhyItCannotCopy(t *testing.T) {
	host := testkit.Docker(t)
	p := newProject(t, config)
	p.Env = []string{"DOCKER_HOST=" + host}
	s := p.dev(t, "--runtime", "docker")
	vm := s.launch(t, theApp)
	if _, err := vm.Fork(s.ctx, client.Fork{}); !errors.Is(err, client.ErrNoSnapshots) {
		t.Errorf("a fork: %v", err)
	}
	_, said := s.run(t, 1, "save", vm.ID)
	testkit.Contains(t, said, "docker runtime has no snapshots")
}
