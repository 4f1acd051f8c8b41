//go:build linux

// Package egress tests what guests of the built programs can and cannot reach.
// Every address is that of a server which the test has started, inside a network
// namespace with no route out, so a refusal can only be the gateway's.
package egress

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

const (
	// timeout guards against a hang, and measures nothing.
	timeout = 5 * time.Minute
	// withResolver is the name under which this program starts another with its own resolv.conf.
	withResolver = "with-resolver"
)

func TestMain(m *testing.M) {
	build.Init()
	if os.Args[0] == withResolver {
		fmt.Fprintln(os.Stderr, execWithResolver(os.Args[1], os.Args[2:]))
		os.Exit(1)
	}
	os.Exit(testkit.Isolate(m))
}

// execWithResolver must have a mount namespace of its own.
func execWithResolver(resolvConf string, args []string) error {
	runtime.LockOSThread() // capabilities are a thread's
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := errors.Join(unix.Mount(resolvConf, "/etc/resolv.conf", "", unix.MS_BIND, ""),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)); err != nil {
		return err
	}
	return unix.Exec(args[0], args, os.Environ())
}

// callerProgram is built beside the test program, where `go test` removes it.
var callerProgram = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return self + ".caller", fixture.BuildStatic(probe.CallerPackage, self+".caller")
})

// project is a service whose ./app is the caller, on a machine that uses the network's names and trusts its CA.
type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
}

func newProject(n *network, config string) *project {
	t := n.t
	t.Helper()
	root, err := os.MkdirTemp("", "sandpit-egress-")
	testkit.Check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	p := &project{t: t, ctx: ctx, Project: harness.Project{Programs: testkit.Programs(t), Dir: filepath.Join(root, "shop"), Home: filepath.Join(root, "state")}}
	t.Cleanup(func() {
		cancel()
		testkit.Check(t, p.Remove())
	})
	p.write("serverless.yml", config)
	p.write("resolv.conf", "nameserver 127.0.0.1\n")
	p.write("app/roots.pem", n.rootPEM)
	p.write("app/Dockerfile", dockerfile)
	p.Env = []string{"SSL_CERT_FILE=" + filepath.Join(p.Dir, "app", "roots.pem")}
	path, err := callerProgram()
	testkit.Check(t, err)
	program, err := os.ReadFile(path)
	testkit.Check(t, errors.Join(err, os.WriteFile(filepath.Join(p.Dir, "app", "app"), program, 0o755)))
	return p
}

const dockerfile = harness.ScratchDockerfile + "COPY roots.pem /etc/ssl/certs/ca-certificates.crt\n"

func (p *project) write(name, content string) {
	p.t.Helper()
	testkit.WriteTree(p.t, p.Dir, map[string]string{name: content})
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := p.Command(p.ctx, args...)
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{withResolver, filepath.Join(p.Dir, "resolv.conf")}, cmd.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return cmd
}

// server is a running `sandpit dev`.
type server struct {
	*harness.Dev
	*project
}

func (p *project) dev(args ...string) server {
	p.t.Helper()
	dev, err := harness.StartDev(p.ctx, p.command(append([]string{"dev", "--port", "0", "--spares", "0"}, args...)...))
	testkit.Check(p.t, err)
	p.t.Cleanup(func() {
		_ = dev.Interrupt() // other tests see to how it ends
		if p.t.Failed() {
			p.t.Log(dev.Stderr.String())
		}
	})
	return server{dev, p}
}

func (s server) printed(text string, n int) {
	s.t.Helper()
	testkit.Check(s.t, s.Await(s.ctx, text, n))
}

type guest struct {
	server
	vm *client.MicroVM
}

func (s server) launch(sandbox string) guest {
	s.t.Helper()
	vm, err := s.Client.Run(s.ctx, &lambdamicrovms.RunMicrovmInput{ImageIdentifier: &sandbox})
	testkit.Check(s.t, err)
	testkit.Check(s.t, vm.Await(s.ctx, types.MicrovmStateRunning))
	return guest{s, vm}
}

func (g guest) call(call probe.Call) string {
	g.t.Helper()
	body, _ := json.Marshal(call) // a plain struct
	app := testkit.App{T: g.t, Client: &http.Client{Transport: g.vm.Transport(engine.DefaultPort)}}
	_, reply := app.Do(http.MethodPost, "/", string(body))
	return reply
}

// gets wants the reply to have a line that starts with each of lines, and no more.
func (g guest) gets(call probe.Call, lines ...string) {
	g.t.Helper()
	reply := g.call(call)
	got := strings.Split(reply, "\n")
	ok := len(got) == len(lines)
	for i := 0; ok && i < len(got); i++ {
		ok = strings.HasPrefix(got[i], lines[i])
	}
	if !ok {
		g.t.Errorf("%+v\n got: %q\nwant: %q", call, got, lines)
	}
}

// isRefused wants a call to fail, and the log to say why.
func (g guest) isRefused(call probe.Call, logged string) {
	g.t.Helper()
	before := strings.Count(g.Stderr.String(), logged)
	g.gets(call, "error: ")
	if !g.t.Failed() {
		g.printed(logged, before+1)
	}
}

// getsNewGateway has the guest saved and restored.
func (g guest) getsNewGateway() {
	g.t.Helper()
	testkit.Check(g.t, errors.Join(g.vm.Suspend(g.ctx), g.vm.Await(g.ctx, types.MicrovmStateSuspended)))
	testkit.Eventually(g.t, "its frozen guest is gone", func() bool {
		guests, _ := filepath.Glob(filepath.Join(g.Home, "workspaces", "*", "*", "gvisor", "guests", "*"))
		return len(guests) == 0
	})
	testkit.Check(g.t, errors.Join(g.vm.Resume(g.ctx), g.vm.Await(g.ctx, types.MicrovmStateRunning)))
}

func get(url string) probe.Call { return probe.Call{URL: url} }
