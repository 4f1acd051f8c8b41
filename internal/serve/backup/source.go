package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// startTimeout is how long a server that holds its lock may take to open its socket, or to stop.
	startTimeout = 20 * time.Second
	// replyTimeout is how long a server may take to reply, in addition to the time for copying a MicroVM.
	replyTimeout = time.Minute
)

// source is the state of one server, running or stopped. An error from it ends the backup.
type source interface {
	// list must be called first.
	list(ctx context.Context) (listing, error)
	// export gives the files of a listed MicroVM that had not ended.
	export(listed engine.Record, options Options) (export, error)
	// confirm fails if the files that the source listed may have been removed meanwhile.
	confirm() error
	Close() error
}

// The directories in listing and export are relative to the server's directory.
type listing struct {
	// Format and Error are set by a running server.
	Format  int     `json:"format"`
	Error   string  `json:"error,omitempty"`
	Records records `json:"records"`
	// VersionsDir holds the files of the built versions. Unlinked says, by directory, why some are not there.
	VersionsDir string            `json:"versionsDir"`
	Unlinked    map[string]string `json:"unlinked"`
}

type export struct {
	Record engine.Record `json:"record"`
	// Dir is empty if the record needs no files. Temporary files are removed at the next request.
	Dir       string   `json:"dir"`
	Temporary bool     `json:"temporary"`
	LeftOut   *LeftOut `json:"leftOut"`
}

// leaveOut takes a reason that follows "because".
func leaveOut(record engine.Record, reason string, failed bool) export {
	return export{
		Record:  terminated(record, "The server was restored from a backup that left this MicroVM out, because "+reason+"."),
		LeftOut: &LeftOut{Name: record.ID, Reason: reason, Failed: failed},
	}
}

func skipRunning(record engine.Record) export {
	return leaveOut(record, "it was running, and the backup had --skip-running", false)
}

func cannotCopy(record engine.Record, err error) export {
	e := leaveOut(record, "it could not be copied", true) // the API's callers are not told of the host's paths
	e.LeftOut.Reason += ": " + err.Error()
	return e
}

// openSource connects to the server in dir if one is running. Otherwise it locks dir, so that none can start.
func openSource(ctx context.Context, dir string) (source, error) {
	for deadline := time.Now().Add(startTimeout); ; {
		unlock, err := lockServer(dir, state.RLockServer)
		if err == nil {
			return stoppedServer{dir, unlock}, nil
		}
		if !errors.Is(err, state.ErrLocked) {
			return nil, err
		}
		conn, err := dial(filepath.Join(dir, socketFile))
		if err == nil {
			stop := context.AfterFunc(ctx, func() { conn.Close() })
			return &runningServer{conn: conn, replies: json.NewDecoder(conn), stop: stop}, nil
		}
		if time.Now().After(deadline) || !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, fmt.Errorf("a server is using %s, but does not answer at %s: %w\n"+
				"It may be from a release without backups. Restart it, which leaves its MicroVMs running, and try again", dir, socketFile, err)
		}
		if !bounded.Sleep(ctx, 100*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
	}
}

// runningServer is the client of [Listen].
type runningServer struct {
	conn    net.Conn
	replies *json.Decoder
	stop    func() bool
}

// request asks for the copy of a MicroVM. With an empty id, it only checks that the server answers.
type request struct {
	MicroVM string  `json:"microvm"`
	Options Options `json:"options"`
}

func (s *runningServer) list(context.Context) (l listing, err error) {
	switch err := s.receive(&l, 0); {
	case err != nil:
		return l, err
	case l.Format != format:
		return l, errors.New("the running server is from another release than this command\nRestart it, and try again")
	case l.Error != "":
		return l, fmt.Errorf("the server cannot prepare a backup: %s", l.Error)
	}
	return l, nil
}

func (s *runningServer) export(listed engine.Record, options Options) (e export, err error) {
	if err := json.NewEncoder(s.conn).Encode(request{listed.ID, options}); err != nil {
		return e, errServerGone(err)
	}
	err = s.receive(&e, options.Timeout)
	return e, err
}

func (s *runningServer) confirm() error {
	_, err := s.export(engine.Record{}, Options{})
	return err
}

func (s *runningServer) receive(reply any, work time.Duration) error {
	_ = s.conn.SetReadDeadline(time.Now().Add(work).Add(replyTimeout)) // the read reports a closed connection
	if err := s.replies.Decode(reply); err != nil {
		return errServerGone(err)
	}
	return nil
}

func errServerGone(err error) error {
	if call, ok := errors.AsType[*net.OpError](err); ok {
		err = call.Err // the socket's address would mean nothing to the user
	}
	return fmt.Errorf("the server stopped, or stopped answering, during the backup: %w\nRun the backup again", err)
}

func (s *runningServer) Close() error {
	s.stop()
	return s.conn.Close()
}

type stoppedServer struct {
	dir    string
	unlock func() error
}

func (s stoppedServer) list(ctx context.Context) (listing, error) {
	r, err := readRecords(ctx, s.dir)
	return listing{Records: r, VersionsDir: snapshot.VersionsDir}, err
}

// holdsGuestFiles reports whether a server's directory has any version or snapshot. It is true when in doubt.
func holdsGuestFiles(serverDir string) bool {
	for _, dir := range []string{snapshot.VersionsDir, snapshot.SuspendedDir} {
		if list, err := names(filepath.Join(serverDir, dir)); err != nil || len(list) > 0 {
			return true
		}
	}
	return false
}

func (s stoppedServer) export(record engine.Record, options Options) (export, error) {
	reason, ending := record.Ending(&snapshot.Store{Dir: s.dir})
	switch p := record.Progress; {
	case ending:
		return export{Record: terminated(record, reason)}, nil
	case p.Guest != "" && options.SkipRunning:
		return skipRunning(record), nil
	case p.Guest != "":
		e := leaveOut(record, "it was left running, and no server was there to copy it", true)
		e.LeftOut.Reason += "; start the server, and back up again"
		return e, nil
	case !p.Started && !p.Forked: // it will start from its image
		return export{Record: record}, nil
	}
	record.Status.State, record.Progress.Queued = engine.Suspended, ""
	return export{Record: record, Dir: filepath.Join(snapshot.SuspendedDir, record.ID)}, nil
}

func (s stoppedServer) confirm() error { return nil }

func (s stoppedServer) Close() error { return s.unlock() }
