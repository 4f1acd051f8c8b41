//go:build linux

package testrun

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/runtime/vm/linux"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// commandTimeout guards against a hang, even in a build or under emulation, and measures nothing.
const commandTimeout = 6 * time.Minute

// CLI runs sandpit's commands for a test. A copy with another T or Dir uses the same server.
type CLI struct {
	harness.Project
	T *testing.T
	// Endpoint is the server that Run aims at. If it is empty, commands find the service's dev.
	Endpoint string
}

// NewCLI returns a CLI with an empty service directory and an empty state directory. It is for tests that run as root.
func NewCLI(t *testing.T) CLI {
	t.Helper()
	testkit.NeedGuests(t)
	return CLI{T: t, Project: harness.Project{Programs: testkit.Programs(t), Dir: t.TempDir(), Home: filepath.Join(t.TempDir(), "state")}}
}

// Start starts dev or serve, and waits until it is ready. It is interrupted when the test ends.
func (c CLI) Start(args ...string) (server *harness.Process, endpoint string) {
	c.T.Helper()
	server = Start(c.T, c.Command(context.Background(), args...))
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	return server, testkit.Must(server.AwaitReady(ctx))(c.T)
}

// Run returns the stdout of a command that must succeed. It may be called from a cleanup.
func (c CLI) Run(command string, args ...string) string {
	c.T.Helper()
	line := []string{command}
	if c.Endpoint != "" {
		line = append(line, "--endpoint", c.Endpoint)
	}
	line = append(line, args...)
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	process := testkit.Must(harness.Start(c.Command(ctx, line...)))(c.T)
	if err := process.Wait(); err != nil {
		c.T.Fatalf("sandpit %s: %v\n%s%s", strings.Join(line, " "), err, process.Stdout.String(), process.Stderr.String())
	}
	return process.Stdout.String()
}

// ID is Run for a command that prints one id.
func (c CLI) ID(command string, args ...string) string {
	c.T.Helper()
	return strings.TrimSpace(c.Run(command, args...))
}

// Guests returns the ids of the host's processes that run this state directory's guests.
func (c CLI) Guests() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, path := range paths {
		line, _ := os.ReadFile(path) // a process may end meanwhile
		if strings.Contains(string(line), c.Home+"/") {
			pids = append(pids, testkit.Must(strconv.Atoi(filepath.Base(filepath.Dir(path))))(c.T))
		}
	}
	return pids
}

// AwaitGuests waits until exactly n guests have a process. A suspended MicroVM keeps a standby guest briefly, and is
// restored from disk only after that has gone.
func (c CLI) AwaitGuests(n int) {
	c.T.Helper()
	testkit.Eventually(c.T, fmt.Sprint(n, " guests are left"), func() bool { return len(c.Guests()) == n })
}

// NeedVM skips the test on a machine that cannot run the vm runtime. It
// returns the variable that sandpit needs to find the kernel from another HOME.
func NeedVM(t testing.TB) string {
	t.Helper()
	testkit.NeedGuests(t)
	_, noQEMU := qemu.Find(t.Context())
	k, noKernel := linux.Find()
	for _, missing := range []error{noQEMU, noKernel} {
		if missing != nil {
			testkit.Skip(t, missing.Error())
		}
	}
	return linux.Variable + "=" + k.Path
}
