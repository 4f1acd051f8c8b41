package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/state"
)

// retryInterval is how often an unusable file is tried again.
const retryInterval = 2 * time.Second

// keptConnections are enough for a writer and several readers.
const keptConnections = 6

// Shared is a database that several processes use at once. Its methods are those of [sql.DB].
type Shared struct {
	path       string
	migrations []string
	// users is a lock that each process shares while it has the file open. A file that is open must not be moved.
	users   *flock.Flock
	current atomic.Pointer[sql.DB]

	// Only OpenOptional uses the remaining fields.
	repair Repair
	// fallback is an empty, read-only database. It is current while the file cannot be used.
	fallback *sql.DB
	// opened is the file that was last opened. damaged is that file too, once damage has been found in it.
	opened, damaged fs.FileInfo
	damage          error
	faults          chan fault
	stop            context.CancelFunc
	work            sync.WaitGroup
}

// fault is an error after which the file must be opened again.
type fault struct{ cause error }

// Repair holds the callbacks that handle an unusable file.
type Repair struct {
	// SetAside is [state.Home.SetAside].
	SetAside func(paths ...string) (dir string, err error)
	// Warn is called when the file becomes unusable, is set aside, or is usable again.
	Warn func(text string)
	// Reopened is called, from another goroutine, when the file is back or has been replaced.
	Reopened func(context.Context)
}

func newShared(path string, migrations []string) *Shared {
	return &Shared{path: path, migrations: migrations, users: state.LockFile(path + ".users.lock"), stop: func() {}}
}

// OpenShared is [Open] for a file that other processes may be opening. A power cut may undo its latest commits.
func OpenShared(ctx context.Context, path string, migrations []string) (*Shared, error) {
	s := newShared(path, migrations)
	return s, s.open(ctx)
}

// OpenOptional is OpenShared for a file that the process can run without. A damaged file is set aside and replaced as soon
// as no other process has it open. While the file cannot be used, the database is empty and refuses writes.
func OpenOptional(ctx context.Context, path string, migrations []string, repair Repair) (*Shared, error) {
	s := newShared(path, migrations)
	s.repair, s.faults = repair, make(chan fault, 1)
	err := s.open(ctx)
	if err != nil {
		if err := s.useFallback(ctx); err != nil {
			return nil, err
		}
		s.warnOfFallback(err)
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.work.Go(func() { s.maintain(ctx) })
	return s, nil
}

// open makes the file current.
func (s *Shared) open(ctx context.Context) error {
	// SQLite does not wait for another process that is setting up the same file.
	setup, err := state.Lock(ctx, s.path+".lock")
	if err != nil {
		return err
	}
	defer setup.Close()
	connect := func() error {
		db, err := Open(ctx, s.path, s.migrations, "synchronous(NORMAL)")
		if err == nil {
			keepConnections(ctx, db)
			_, _ = s.users.TryRLock() // if its file cannot be opened, no process can set the database aside either
			s.current.Store(db)
			s.opened, _ = os.Stat(s.path)
			s.damaged = nil
		}
		return err
	}
	if s.repair.SetAside == nil {
		return connect()
	}
	damage := s.damage
	if now, _ := os.Stat(s.path); !os.SameFile(now, s.damaged) { // as when another process has replaced it
		err := connect()
		if err == nil {
			return nil
		}
		damage = s.findDamage(err)
		if damage == nil {
			return err
		}
	}
	if err := s.setAside(damage); err != nil {
		return err
	}
	return connect()
}

// keepConnections opens connections in advance. On a frozen file system an open connection can still read, but a new one
// blocks.
func keepConnections(ctx context.Context, db *sql.DB) {
	db.SetMaxIdleConns(keptConnections)
	for range keptConnections {
		conn, err := db.Conn(ctx)
		if err != nil {
			return // they are opened when needed
		}
		defer conn.Close()
		_, _ = conn.ExecContext(ctx, "PRAGMA user_version") // the first read opens the write-ahead log
	}
}

// findDamage returns the damage that caused a failure to open the file, or nil if the failure may be temporary.
func (s *Shared) findDamage(err error) error {
	if IsDamage(err) {
		return err
	}
	for _, path := range Files(s.path) {
		if err := CheckFile(path, os.O_RDWR); err != nil && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return err
		}
	}
	return nil
}

// setAside needs the setup lock.
func (s *Shared) setAside(damage error) error {
	defer s.users.Close()
	if alone, _ := s.users.TryLock(); !alone {
		return fmt.Errorf("it is damaged, and will be set aside once no other sandpit has it open: %w", damage)
	}
	dir, err := s.repair.SetAside(Files(s.path)...)
	if err != nil {
		return fmt.Errorf("it is damaged (%w), and cannot be set aside: %w", damage, err)
	}
	s.damaged = nil
	s.repair.Warn(fmt.Sprintf("%s was damaged, so it is now in %s, and a new one takes its place: %v", s.path, dir, damage))
	return nil
}

func (s *Shared) useFallback(ctx context.Context) error {
	if s.fallback == nil {
		db, err := sql.Open("sqlite", ":memory:")
		if err != nil {
			return err
		}
		db.SetMaxOpenConns(1) // each would have a database of its own
		if err = migrate(ctx, db, s.migrations); err == nil {
			_, err = db.ExecContext(ctx, "PRAGMA query_only = ON")
		}
		if err != nil {
			return errors.Join(err, db.Close())
		}
		s.fallback = db
	}
	if db := s.current.Swap(s.fallback); db != nil {
		db.Close()
	}
	return s.users.Close()
}

func (s *Shared) warnOfFallback(cause error) {
	s.repair.Warn(fmt.Sprintf("going on without %s, until it can be used: %v", s.path, cause))
}

// maintain opens the file again after each fault.
func (s *Shared) maintain(ctx context.Context) {
	for ctx.Err() == nil {
		if s.current.Load() == s.fallback {
			s.retry(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case fault := <-s.faults:
			s.replace(ctx, fault.cause)
		}
	}
}

func (s *Shared) replace(ctx context.Context, cause error) {
	if IsDamage(cause) {
		s.damage, s.damaged = cause, s.opened
	}
	if s.useFallback(ctx) != nil {
		return
	}
	if err := s.open(ctx); err != nil {
		s.warnOfFallback(err)
		return
	}
	select {
	case <-s.faults: // it concerns the old file
	default:
	}
	s.repair.Reopened(ctx)
}

func (s *Shared) retry(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-s.faults: // the file is already out of use
	case <-time.After(retryInterval):
		if s.open(ctx) == nil {
			s.repair.Warn(s.path + " is in use again")
			s.repair.Reopened(ctx)
		}
	}
}

// ReportError triggers a repair if err calls for one. Callers must pass it the errors of [sql.Rows], which s does not see.
func (s *Shared) ReportError(err error) {
	if IsDamage(err) || CannotOpen(err) {
		select {
		case s.faults <- fault{err}:
		default:
		}
	}
}

// BeginTx is called by [InTransaction], which also reports the transaction's errors.
func (s *Shared) BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error) {
	return s.current.Load().BeginTx(ctx, options)
}

// ExecContext runs a statement.
func (s *Shared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	result, err := s.current.Load().ExecContext(ctx, query, args...)
	s.ReportError(err)
	return result, err
}

// QueryContext runs a query. See [Shared.ReportError].
func (s *Shared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := s.current.Load().QueryContext(ctx, query, args...)
	s.ReportError(err)
	return rows, err
}

// QueryRowContext runs a query for one row.
func (s *Shared) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row := s.current.Load().QueryRowContext(ctx, query, args...)
	s.ReportError(row.Err())
	return row
}

func (s *Shared) Close() error {
	s.stop()
	s.work.Wait()
	if s.fallback != nil {
		s.fallback.Close()
	}
	return errors.Join(s.current.Load().Close(), s.users.Close())
}
