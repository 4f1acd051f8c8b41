package logs

import (
	"context"
	"errors"
	"os"
	"time"
)

const (
	// callTimeout ends the wait for a disk that does not answer. It leaves time to search a full store.
	callTimeout = 30 * time.Second
	// maxAbandoned bounds the calls that are left waiting for such a disk, each on a thread.
	maxAbandoned = 32
	// closeFileTimeout is for the checkpoint that SQLite makes as it closes. The next process can do without it.
	closeFileTimeout = 2 * time.Second
)

var errNoAnswer = errors.New("the log store does not answer; check the disk of the state directory")

// await runs call, but returns when ctx ends or callTimeout passes, even if the call is stuck in a system call.
func await[T any](ctx context.Context, s *Store, call func(context.Context) (T, error)) (none T, err error) {
	if s.abandoned.Load() >= maxAbandoned {
		return none, errNoAnswer
	}
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome)
	go func() {
		value, err := call(ctx)
		select {
		case done <- outcome{value, err}:
		case <-ctx.Done():
			close(done)
		}
	}()
	select {
	case result, ok := <-done:
		if ok {
			return result.value, result.err
		}
	case <-ctx.Done():
		s.abandoned.Add(1)
		go func() {
			<-done
			s.abandoned.Add(-1)
		}()
	}
	return none, context.Cause(ctx)
}

// guardWrite must wrap every write, so that a frozen file system stops only the writer.
//
// SQLite keeps its log's index in a mapped file, and a write to that blocks in a page fault while the file system is frozen.
// The driver is Go code, which cannot be preempted there, so the next garbage collection would stop the whole process. A
// freeze in the middle of a write can still do that.
func (s *Store) guardWrite(write func() error) error {
	ctx := context.Background()
	var number, name, path string
	if err := s.db.QueryRowContext(ctx, "PRAGMA database_list").Scan(&number, &name, &path); err != nil {
		return err
	}
	_ = os.Chtimes(path, time.Now(), time.Time{}) // on a frozen file system, block here in a system call
	if err := write(); err != nil {
		return err
	}
	_, _ = s.newest(ctx) // the first read after a write marks the index, so that later ones need not
	return nil
}

// Close must be called after every Writer is closed. It does not wait long for a stuck disk.
func (s *Store) Close() error {
	closed := make(chan error, 1)
	go func() { closed <- s.db.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(closeFileTimeout):
		return nil
	}
}
