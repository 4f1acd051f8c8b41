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

// retryInterval is how often a process that goes without a file tries it again.
const retryInterval = 2 * time.Second

// keptConnections are enough for a writer and several readers.
const keptConnections = 6

// Shared is a database that several processes use at once. Its methods are those of [sql.DB].
type Shared struct {
	path       string
	migrations []string
	// users is held shared while the file is open, since only a file that no one has open may be moved.
	users   *flock.Flock
	current atomic.Pointer[sql.DB]

	// The rest is for a Shared from OpenExpendable.
	repair Repair
	// standIn is empty and refuses writes. It is current while the file cannot be used.
	standIn *sql.DB
	// opened is the file that was last opened. damaged is the same, if damage has been found in it since.
	opened, damaged fs.FileInfo
	damage          error
	faults          chan fault
	stop            context.CancelFunc
	work            sync.WaitGroup
}

// fault is an error after which the file must be opened again.
type fault struct{ cause error }

// Repair says how to go on without a file.
type Repair struct {
	// SetAside is [state.Home.SetAside].
	SetAside func(paths ...string) (dir string, err error)
	// Warn hears when the file goes out of use, is set aside, or is back.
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

// OpenExpendable is OpenShared for a file that can be done without. If it is damaged, now or
// later, it is set aside for a new one as soon as no other process has it open. Until then, and
// while it cannot be opened for another reason, the database is empty and refuses writes.
func OpenExpendable(ctx context.Context, path string, migrations []string, repair Repair) (*Shared, error) {
	s := newShared(path, migrations)
	s.repair, s.faults = repair, make(chan fault, 1)
	err := s.open(ctx)
	if err != nil {
		if err := s.goWithout(ctx); err != nil {
			return nil, err
		}
		s.warnWithout(err)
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
		damage = s.damageBehind(err)
		if damage == nil {
			return err
		}
	}
	if err := s.setAside(damage); err != nil {
		return err
	}
	return connect()
}

// keepConnections opens some ahead of their use. On a frozen disk an open one can still read, but a new one waits for the thaw.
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

// damageBehind returns nil for a failure to open the file that may pass.
func (s *Shared) damageBehind(err error) error {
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

func (s *Shared) goWithout(ctx context.Context) error {
	if s.standIn == nil {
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
		s.standIn = db
	}
	if db := s.current.Swap(s.standIn); db != nil {
		db.Close()
	}
	return s.users.Close()
}

func (s *Shared) warnWithout(cause error) {
	s.repair.Warn(fmt.Sprintf("going on without %s, until it can be used: %v", s.path, cause))
}

// maintain opens the file again after each fault.
func (s *Shared) maintain(ctx context.Context) {
	for ctx.Err() == nil {
		if s.current.Load() == s.standIn {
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
	if s.goWithout(ctx) != nil {
		return
	}
	if err := s.open(ctx); err != nil {
		s.warnWithout(err)
		return
	}
	select {
	case <-s.faults: // it is of the old file
	default:
	}
	s.repair.Reopened(ctx)
}

func (s *Shared) retry(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-s.faults: // it is of the file, which is out of use already
	case <-time.After(retryInterval):
		if s.open(ctx) == nil {
			s.repair.Warn(s.path + " is in use again")
			s.repair.Reopened(ctx)
		}
	}
}

// Note must be given the errors that s does not see, which are those of [sql.Rows].
func (s *Shared) Note(err error) {
	if IsDamage(err) || CannotOpen(err) {
		select {
		case s.faults <- fault{err}:
		default:
		}
	}
}

// BeginTx is for [InTransaction], which notes the transaction's errors.
func (s *Shared) BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error) {
	return s.current.Load().BeginTx(ctx, options)
}

// ExecContext runs a statement.
func (s *Shared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	result, err := s.current.Load().ExecContext(ctx, query, args...)
	s.Note(err)
	return result, err
}

// QueryContext runs a query. See [Shared.Note].
func (s *Shared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := s.current.Load().QueryContext(ctx, query, args...)
	s.Note(err)
	return rows, err
}

// QueryRowContext runs a query for one row.
func (s *Shared) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row := s.current.Load().QueryRowContext(ctx, query, args...)
	s.Note(row.Err())
	return row
}

// Close closes the file.
func (s *Shared) Close() error {
	s.stop()
	s.work.Wait()
	if s.standIn != nil {
		s.standIn.Close()
	}
	return errors.Join(s.current.Load().Close(), s.users.Close())
}
