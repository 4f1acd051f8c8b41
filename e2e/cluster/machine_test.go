//go:build linux && cluster

package cluster

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// patience guards against a hang, and measures nothing.
const patience = 4 * time.Minute

// hubPath names a file of the cluster's. Every machine sees it at the same path.
func hubPath(name string) string { return filepath.Join(os.Getenv(hubVariable), name) }

func testdata(t *testing.T, name string) string {
	return testkit.Must(filepath.Abs(filepath.Join("testdata", name)))(t)
}

// bootCommand is the first process of a new machine, which lasts as long as the command in args.
func bootCommand(name, dir string, groups cgroups, args ...string) *exec.Cmd {
	// The cgroup namespace comes last, so that its root is the machine's cgroup.
	cmd := groups.command(append([]string{"unshare", "--cgroup", "testdata/boot.sh", name, filepath.Join(dir, name)}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	return cmd
}

// output returns the stdout of a command, or an error with its stderr.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// run runs a command on the hub, which must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return testkit.Must(output(exec.Command(program, args...)))(t)
}

// shell is run for lines of commands.
func shell(t *testing.T, format string, args ...any) {
	t.Helper()
	run(t, "sh", "-ec", fmt.Sprintf(format, args...))
}

// startDaemon starts a program that ends with its machine.
func startDaemon(t *testing.T, name string, cmd *exec.Cmd) {
	t.Helper()
	log := testkit.Must(os.OpenFile(hubPath(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(t)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	testkit.Check(t, cmd.Start())
	go func() { _ = cmd.Wait() }() // its log says why it ended
}

// await retries until try succeeds.
func await(t *testing.T, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// succeeds is a try that runs a command on the hub.
func succeeds(program string, args ...string) func() error {
	return func() error {
		_, err := output(exec.Command(program, args...))
		return err
	}
}

// expose lets the nodes reach a server on the hub's loopback, and returns the address for them.
func expose(t *testing.T, loopback string) string {
	listener := testkit.Must(net.Listen("tcp", hubIP+":0"))(t)
	forward := func(caller net.Conn) {
		defer caller.Close()
		server, err := net.Dial("tcp", loopback)
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, caller)
		}()
		_, _ = io.Copy(caller, server)
	}
	go func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			go forward(caller)
		}
	}()
	return listener.Addr().String()
}

// showLogs prints the last lines of the files that match.
func showLogs(t *testing.T, pattern string, lines int) {
	for _, path := range testkit.Must(filepath.Glob(hubPath(pattern)))(t) {
		text, _ := os.ReadFile(path) // the kubelet may just have removed it
		all := strings.SplitAfter(string(text), "\n")
		t.Logf("%s:\n%s", path, strings.Join(all[max(0, len(all)-lines):], ""))
	}
}
