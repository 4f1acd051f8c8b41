//go:build linux

// Package fleet runs gateways and workers as plain processes on the loopback, against real PostgreSQL and SeaweedFS.
// Nothing of a fleet outlasts Close, or the process that opened it.
//
//	f := fleet.New(t) // or Open
//	gateway, worker := f.NewGateway(), f.NewWorker("--spares", "0")
//	err := fleet.Start(ctx, gateway, worker)
//	key, err := f.NewKey(ctx, "admin")
//	cmd := f.Caller(project, key).Command(ctx, "deploy", "--endpoint", gateway.URL())
package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/testkit/s3server"
)

// maxLogBytes is how much of each process's output a failed test shows.
const maxLogBytes = 30 << 10

type Options struct {
	// Programs holds sandpit and its helpers.
	Programs string
	// Fsync makes PostgreSQL wait for the disk, as in production.
	Fsync bool
}

// Fleet is safe for concurrent use.
type Fleet struct {
	Programs string
	// Dir holds the files below, and the state directory of each member.
	Dir                      string
	CACert, CAKey, JoinToken string
	// Database and Bucket are the fleet's own, so a caller may Stop and Reopen them.
	Database *postgres.Server
	Bucket   *s3server.Server

	janitor *janitor

	mu      sync.Mutex
	members []*Member
}

// New returns a fleet with no members, which lasts as long as the test. A test that has failed shows their output.
func New(t testing.TB) *Fleet {
	t.Helper()
	testkit.NeedGuests(t)
	postgres.Need(t)
	s3server.Need(t)
	f := testkit.Must(Open(Options{Programs: testkit.Programs(t)}))(t)
	t.Cleanup(func() {
		err := f.Close()
		if err != nil || t.Failed() {
			for _, m := range f.Members() {
				log := m.Log()
				t.Logf("%s:\n%s", m.Name, log[max(0, len(log)-maxLogBytes):])
			}
		}
		testkit.Check(t, err)
	})
	return f
}

// Open returns a fleet with no members. The caller must Close it.
func Open(options Options) (_ *Fleet, err error) {
	f := &Fleet{}
	if f.Programs, err = filepath.Abs(options.Programs); err != nil {
		return nil, err
	}
	if f.Dir, err = os.MkdirTemp("", "fleet-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.Close())
		}
	}()
	if f.janitor, err = startJanitor(f.Dir); err != nil {
		return nil, err
	}
	f.CACert, f.CAKey, f.JoinToken = filepath.Join(f.Dir, "ca.pem"), filepath.Join(f.Dir, "ca-key.pem"), filepath.Join(f.Dir, "join-token")
	var databaseErr, bucketErr error
	var opening sync.WaitGroup
	opening.Go(func() { f.Database, databaseErr = postgres.Open(postgres.Options{Fsync: options.Fsync}) })
	opening.Go(func() { f.Bucket, bucketErr = s3server.Open() })
	opening.Wait()
	err = errors.Join(databaseErr, bucketErr, identity.WriteAuthority(f.CACert, f.CAKey), os.WriteFile(f.JoinToken, []byte(rand.Text()), 0o600))
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Close kills every member and guest, and removes their files and cgroups.
func (f *Fleet) Close() error {
	for _, m := range f.Members() {
		m.Kill()
	}
	err := sweep(f.Dir)
	if f.janitor != nil {
		f.janitor.dismiss()
	}
	if f.Database != nil {
		f.Database.Close()
	}
	if f.Bucket != nil {
		f.Bucket.Close()
	}
	return err
}

// Members returns the gateways and workers in the order that they were made, whether or not they run.
func (f *Fleet) Members() []*Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.members)
}

// Operator runs commands that use the database, such as `sandpit keys`.
func (f *Fleet) Operator() harness.Project {
	return harness.Project{Programs: f.Programs, Dir: f.Dir, Home: filepath.Join(f.Dir, "operator"), Env: []string{databaseVariable + "=" + f.Database.URL}}
}

// NewKey runs `sandpit keys create` with a name and any flags.
func (f *Fleet) NewKey(ctx context.Context, args ...string) (key aws.Credentials, _ error) {
	process, err := harness.Start(f.Operator().Command(ctx, append([]string{"keys", "create", "--json"}, args...)...))
	if err != nil {
		return key, err
	}
	if err := process.Wait(); err != nil {
		return key, fmt.Errorf("sandpit keys create: %w\n%s", err, process.Stderr.String())
	}
	err = json.Unmarshal([]byte(process.Stdout.String()), &key)
	return key, err
}

// Caller returns a copy of a project whose commands sign with the key.
func (f *Fleet) Caller(project harness.Project, key aws.Credentials) harness.Project {
	project.Env = append(slices.Clone(project.Env), "AWS_ACCESS_KEY_ID="+key.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+key.SecretAccessKey)
	return project
}
