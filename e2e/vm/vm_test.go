//go:build linux

// Package vm tests `dev` and `serve` with the vm runtime.
package vm

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	// The tests have a network of their own.
	address  = "127.0.0.1:9100"
	endpoint = "http://" + address
	config   = "service: shop\nprovider: { name: aws }\nsandboxes:\n  app: { artifact: ./app, minimumMemory: 512, hooks: { ready: true, port: 8080 } }\n"
)

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

type site struct {
	harness.Project
	t      *testing.T
	ctx    context.Context
	server *harness.Process
}

func newSite(t *testing.T) *site {
	kernel := testrun.NeedVM(t)
	project, err := harness.NewScratchProject(testkit.Programs(t), probe.Package, config)
	testkit.Check(t, err)
	project.Env = []string{kernel}
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute) // guards against a hang
	s := &site{Project: project, t: t, ctx: ctx}
	t.Cleanup(func() {
		defer cancel()
		if s.server != nil {
			if err := s.server.Interrupt(); err != nil || t.Failed() {
				t.Errorf("the server ended with %v:\n%s", err, s.server.Stderr.String())
			}
		}
		if left := s.machines(); left > 0 {
			t.Errorf("%d machines still run", left)
		}
		testkit.Check(t, project.Remove())
	})
	return s
}

func (s *site) start(command string) {
	s.t.Helper()
	var err error
	s.server, err = harness.Start(s.Command(s.ctx, strings.Fields(command+" --runtime vm --spares 0")...))
	testkit.Check(s.t, err)
	_, err = s.server.AwaitReady(s.ctx)
	testkit.Check(s.t, err)
}

func (s *site) crash() {
	testkit.Check(s.t, s.server.Cmd.Process.Kill())
	_ = s.server.Wait()
}

func (s *site) sandpit(command string) string {
	s.t.Helper()
	process, err := harness.Start(s.Command(s.ctx, strings.Fields(command)...))
	testkit.Check(s.t, err)
	if err := process.Wait(); err != nil {
		s.t.Fatalf("sandpit %s: %v\n%s", command, err, process.Stderr.String())
	}
	return strings.TrimSpace(process.Stdout.String())
}

func (s *site) state(id string) (state probe.State) {
	s.t.Helper()
	local, err := client.NewLocal(endpoint)
	testkit.Check(s.t, err)
	vm, err := local.Find(s.ctx, id)
	testkit.Check(s.t, err)
	body, err := harness.Get(s.ctx, vm, "/state")
	testkit.Check(s.t, err)
	testkit.Check(s.t, json.Unmarshal([]byte(body), &state))
	return state
}

// machines counts the site's QEMU processes.
func (s *site) machines() (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), "guest="+s.Home) {
			count++
		}
	}
	return count
}

func TestDevForksAndClearsUpAfterAKill(t *testing.T) {
	s := newSite(t)
	s.start("dev")
	parent := s.sandpit("run --sandbox app")
	before := s.state(parent)
	child := s.sandpit("fork " + parent)
	for _, id := range []string{parent, child} {
		if state := s.state(id); state.StartID != before.StartID || state.Requests != 2 {
			t.Errorf("%s does not continue %+v: %+v", id, before, state)
		}
	}

	s.crash()
	s.start("dev")
	if said := s.server.Stderr.String(); !strings.Contains(said, "Cleared the guests (2)") || s.machines() > 0 {
		t.Errorf("%d machines run, and dev said:\n%s", s.machines(), said)
	}
}

func TestServeKeepsMicroVMsThroughAKill(t *testing.T) {
	const serve, there = "serve --no-auth --accept-no-limits --terminate-on-stop --listen " + address, " --endpoint " + endpoint
	s := newSite(t)
	s.start(serve + " --accept-emulation")
	if strings.Contains(s.server.Stderr.String(), "no hardware boundary") {
		refused := s.Project
		refused.Home = filepath.Join(filepath.Dir(s.Home), "other")
		said, err := refused.Command(s.ctx, strings.Fields(serve+" --runtime vm --listen 127.0.0.1:0")...).CombinedOutput()
		if err == nil || !strings.Contains(string(said), "--accept-emulation") {
			t.Errorf("without KVM or the flag, serve ended with %v:\n%s", err, said)
		}
	}
	s.sandpit("deploy" + there)
	running, suspended := s.sandpit("run --sandbox app"+there), s.sandpit("run --sandbox app"+there)
	s.state(running)
	s.state(suspended)
	for _, command := range []string{"suspend " + running, "resume " + running, "suspend " + suspended} {
		s.sandpit(command + there)
	}
	testkit.Eventually(t, "the suspended MicroVM's process is freed", func() bool { return s.machines() == 1 })

	s.crash()
	s.start(serve + " --accept-emulation")
	s.sandpit("resume " + suspended + there)
	for _, id := range []string{running, suspended} {
		if state := s.state(id); state.Requests != 2 {
			t.Errorf("%s lost its memory: %+v", id, state)
		}
	}
}
