//go:build linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/console"
)

const (
	databaseVariable = "SANDPIT_DATABASE_URL"
	gatewayCommand   = "gateway"
	workerCommand    = "worker"
)

// Member is a gateway or a worker, which keeps its state directory and addresses from one Start to the next.
// Its fields may be changed before a Start. Its methods are safe for concurrent use.
type Member struct {
	// Project has its programs, its state directory and what is added to its environment.
	harness.Project
	Name string
	// Listen is a gateway's API, or where gateways reach a worker. Health answers /livez and /readyz.
	Listen, Health string
	// Flags follow the fleet's own, and so override them. To put a relay before it, give --advertise.
	Flags []string

	// FleetListen, DatabaseURL and BucketEndpoint are a gateway's. Workers reach the bucket at that endpoint too.
	FleetListen, DatabaseURL, BucketEndpoint string
	// Gateways are a worker's --gateway. If there is none, it gets every gateway made before its Start.
	Gateways []string

	fleet   *Fleet
	command string

	mu   sync.Mutex
	runs []*harness.Process
}

// NewGateway returns a gateway that has not been started. It wants keys, unless it is given --no-auth.
func (f *Fleet) NewGateway(flags ...string) *Member {
	return f.add(&Member{command: gatewayCommand, Flags: flags, FleetListen: FreeAddress(), DatabaseURL: f.Database.URL, BucketEndpoint: f.Bucket.Endpoint})
}

// NewWorker returns a worker that has not been started.
func (f *Fleet) NewWorker(flags ...string) *Member {
	return f.add(&Member{command: workerCommand, Flags: flags})
}

func (f *Fleet) add(m *Member) *Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	number := 1
	for _, other := range f.members {
		if other.command == m.command {
			number++
		}
	}
	m.fleet, m.Name, m.Listen, m.Health = f, fmt.Sprint(m.command, number), FreeAddress(), FreeAddress()
	m.Project = harness.Project{Programs: f.Programs, Dir: f.Dir, Home: filepath.Join(f.Dir, m.Name)}
	f.members = append(f.members, m)
	return m
}

// URL is a gateway's API, without TLS.
func (m *Member) URL() string { return "http://" + m.Listen }

func (m *Member) commandLine() (args, env []string) {
	f := m.fleet
	args = []string{m.command, "--listen", m.Listen, "--health-listen", m.Health, "--fleet-ca-cert", f.CACert, "--join-token-file", f.JoinToken}
	if m.command == gatewayCommand {
		args = append(args, "--fleet-listen", m.FleetListen, "--fleet-ca-key", f.CAKey,
			"--bucket", "s3://"+f.Bucket.Bucket, "--bucket-endpoint", m.BucketEndpoint, "--bucket-region", "us-east-1")
		return append(args, m.Flags...), []string{
			databaseVariable + "=" + m.DatabaseURL,
			"SANDPIT_BUCKET_ACCESS_KEY_ID=" + f.Bucket.AccessKeyID, "SANDPIT_BUCKET_SECRET_ACCESS_KEY=" + f.Bucket.SecretAccessKey,
		}
	}
	for _, address := range m.Gateways {
		args = append(args, "--gateway", address)
	}
	for _, other := range f.Members() {
		if other.command == gatewayCommand && len(m.Gateways) == 0 {
			args = append(args, "--gateway", other.FleetListen)
		}
	}
	return slices.Concat(args, []string{"--accept-no-limits"}, m.Flags), nil
}

// Start starts members in turn, so give gateways first.
func Start(ctx context.Context, members ...*Member) error {
	for _, m := range members {
		if err := m.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Start runs the member, and waits until a gateway serves or a worker has joined. The process outlasts ctx.
func (m *Member) Start(ctx context.Context) error {
	if err := m.Launch(); err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

// Launch is Start without the wait.
func (m *Member) Launch() error {
	args, env := m.commandLine()
	project := m.Project
	project.Env = append(env, m.Env...)
	cmd := project.Command(context.Background(), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // or Ctrl-C would begin a drain

	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.runs) > 0 && !bounded.IsClosed(m.runs[len(m.runs)-1].Exited()) {
		return fmt.Errorf("%s is already running", m.Name)
	}
	process, err := harness.Start(cmd)
	if err == nil {
		m.runs = append(m.runs, process)
	}
	return err
}

// AwaitReady is the wait of Start.
func (m *Member) AwaitReady(ctx context.Context) error {
	process := m.Process()
	for ended := false; !isReady(process.Stderr.String()); {
		if ended {
			return errors.Join(fmt.Errorf("%s did not become ready:\n%s", m.Name, process.Stderr.String()), ctx.Err())
		}
		ended = bounded.ClosedWithin(process.Exited(), 5*time.Millisecond) || ctx.Err() != nil
	}
	return nil
}

func isReady(log string) bool {
	return strings.Contains(log, console.ReadyLine+"\n") || strings.Contains(log, `"msg":"ready"`) || strings.Contains(log, `"msg":"joined the fleet"`)
}

// Process is that of the last Start, or nil.
func (m *Member) Process() *harness.Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.runs) == 0 {
		return nil
	}
	return m.runs[len(m.runs)-1]
}

// IsRunning is true also of a member that SIGSTOP has stopped.
func (m *Member) IsRunning() bool {
	process := m.Process()
	return process != nil && !bounded.IsClosed(process.Exited())
}

// Log is what it has printed, in all its runs.
func (m *Member) Log() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var log strings.Builder
	for _, process := range m.runs {
		log.WriteString(process.Stderr.String())
	}
	return log.String()
}

// Signal does nothing to a member that is not running.
func (m *Member) Signal(signal os.Signal) {
	if process := m.Process(); process != nil {
		_ = process.Cmd.Process.Signal(signal) // it may have ended
	}
}

// Stop sends SIGTERM, on which a worker drains, and returns how the process ended.
func (m *Member) Stop(ctx context.Context) error {
	process := m.Process()
	if process == nil {
		return nil
	}
	m.Signal(syscall.SIGTERM)
	select {
	case <-process.Exited():
		return process.Wait()
	case <-ctx.Done():
		return fmt.Errorf("%s did not stop: %w", m.Name, ctx.Err())
	}
}

// Kill ends the process as a crash does. A worker's guests run on, and its next Start adopts them.
func (m *Member) Kill() {
	process := m.Process()
	if process == nil || bounded.IsClosed(process.Exited()) {
		return
	}
	m.Signal(syscall.SIGKILL)
	// Under --supervise there is a second process, with the same command line.
	_ = killAll(strings.Join(process.Cmd.Args, "\x00")) // Close reports one that is left
	<-process.Exited()
}

// PowerOff kills the member and its guests, and keeps its files.
func (m *Member) PowerOff() error {
	m.Kill()
	return endGuests(m.Home)
}

// Destroy is PowerOff, and also removes its files, as the loss of its machine does. The next Start makes a new worker.
func (m *Member) Destroy() error {
	m.Kill()
	return sweep(m.Home)
}

// Guests returns the ids of the host's processes that run a worker's guests.
func (m *Member) Guests() (pids []int) { return processesNaming(m.Home + "/") }
