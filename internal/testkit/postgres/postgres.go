// Package postgres runs real PostgreSQL servers for tests. They end with the test process, even if that is killed.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// timeout guards against a hang.
const timeout = 2 * time.Minute

// janitor waits for its input to close, then ends the server and removes its directory.
const janitor = `trap '' INT TERM HUP; read _
if read pid < "$0/data/postmaster.pid"; then
	kill -CONT "$pid"; kill -QUIT "$pid"
	for _ in $(seq 100); do [ -e "$0/data/postmaster.pid" ] && sleep 0.1; done
fi
rm -rf "$0"`

// Server listens on the loopback. Its methods must not overlap, except for NewDatabase.
type Server struct {
	// URL names an empty database.
	URL string

	options  Options
	t        testing.TB
	bin, dir string
	port     int
	remove   func()
	// process is nil while the server is stopped.
	process *os.Process
	exited  chan struct{}
}

// ErrMissing is Open's error on a machine without PostgreSQL.
var ErrMissing = errors.New("it needs PostgreSQL's server, which is in Debian's postgresql")

type Options struct {
	// Fsync makes each commit wait for the disk, as in production.
	Fsync bool
}

// Open runs a server until Close, for a caller that is no test.
func Open(options Options) (*Server, error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	return create(bin, options)
}

// Close ends the server, and removes its files.
func (s *Server) Close() {
	s.Stop()
	s.remove()
}

// Need skips the test on a machine without PostgreSQL.
func Need(t testing.TB) {
	t.Helper()
	if _, err := findPrograms(); err != nil {
		testkit.Skip(t, err.Error())
	}
}

// Start runs a server of the test's own, until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	Need(t)
	s := testkit.Must(Open(Options{}))(t)
	s.t = t
	t.Cleanup(s.Close)
	return s
}

var shared = sync.OnceValues(func() (*Server, error) { return Open(Options{}) })

// Database returns an empty database, on a server that the tests of this process share.
func Database(t testing.TB) (url string) {
	t.Helper()
	Need(t)
	server := testkit.Must(shared())(t)
	name := server.createDatabase(t)
	t.Cleanup(func() { testkit.Check(t, server.exec("DROP DATABASE "+name+" WITH (FORCE)")) })
	return server.urlOf(name)
}

// NewDatabase returns another empty database.
func (s *Server) NewDatabase(t testing.TB) (url string) {
	t.Helper()
	return s.urlOf(s.createDatabase(t))
}

// Stop ends the server as a crash does: commits are kept, and unlogged tables are emptied.
func (s *Server) Stop() {
	if s.process == nil {
		return
	}
	s.Resume()
	_ = s.process.Signal(syscall.SIGQUIT) // it may have ended
	<-s.exited
	s.process = nil
}

// Reopen stops the server if it is running, and returns once it answers again at the same URL.
func (s *Server) Reopen() error {
	s.Stop()
	return s.start()
}

// Restart is Reopen for a server from Start.
func (s *Server) Restart() {
	s.t.Helper()
	testkit.Check(s.t, s.Reopen())
}

// Pause freezes every process of the server, whose connections stay open.
func (s *Server) Pause() { freeze(s.process.Pid, true) }

// Resume undoes Pause.
func (s *Server) Resume() { freeze(s.process.Pid, false) }

func findPrograms() (dir string, _ error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", ErrMissing
	}
	return filepath.Dir(initdb), nil
}

func create(bin string, options Options) (_ *Server, err error) {
	// The server's user may have no way into $TMPDIR.
	dir, err := os.MkdirTemp("/tmp", "sandpit-postgres-")
	if err != nil {
		return nil, err
	}
	cleaner := exec.Command("/bin/sh", "-c", janitor, dir)
	alive, err := cleaner.StdinPipe()
	if err == nil {
		err = cleaner.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	s := &Server{options: options, bin: bin, dir: dir, remove: func() { alive.Close(); _ = cleaner.Wait() }}
	defer func() {
		if err != nil {
			s.remove()
		}
	}()
	if err := handOver(dir); err != nil {
		return nil, err
	}
	if output, err := s.command("initdb", "--username=sandpit", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	for range 5 {
		// Below the ephemeral ports, so that no client takes it while the server is stopped.
		s.port = 20000 + mathrand.N(10000)
		s.URL = s.urlOf("postgres")
		if err = s.start(); err == nil {
			return s, nil
		}
	}
	return nil, err
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", filepath.Join(s.dir, "data")}, args...)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"LC_ALL=C"}, unprivileged()
	return cmd
}

func (s *Server) start() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "--unix_socket_directories=",
		"--fsync="+strconv.FormatBool(s.options.Fsync), "--max_connections=300", "--dynamic_shared_memory_type=mmap")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for deadline := time.Now().Add(timeout); !s.isReady(); {
		if bounded.ClosedWithin(exited, 10*time.Millisecond) || time.Now().After(deadline) {
			s.Stop()
			output, _ := os.ReadFile(log.Name())
			return fmt.Errorf("PostgreSQL did not start:\n%s", output)
		}
	}
	return nil
}

// isReady does not connect, since another program may have the port.
func (s *Server) isReady() bool {
	status, _ := os.ReadFile(filepath.Join(s.dir, "data", "postmaster.pid"))
	return strings.HasPrefix(string(status), strconv.Itoa(s.process.Pid)+"\n") && strings.Contains(string(status), "\nready")
}

func (s *Server) urlOf(database string) string {
	return fmt.Sprintf("postgres://sandpit@127.0.0.1:%d/%s?sslmode=disable", s.port, database)
}

func (s *Server) createDatabase(t testing.TB) (name string) {
	t.Helper()
	name = "test_" + strings.ToLower(rand.Text())
	testkit.Check(t, s.exec("CREATE DATABASE "+name))
	return name
}

func (s *Server) exec(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
