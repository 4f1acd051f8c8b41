package sqlite

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	"modernc.org/sqlite"

	"github.com/sandpit/sandpit/internal/state"
)

// Inspect lets read query a database that no process has open. It makes, changes and removes no file.
// A file that is missing or empty, or has not reached its first format, is not read, and is no error.
func Inspect(ctx context.Context, path string, migrations []string, read func(*sql.DB) error) error {
	if size(path) == 0 { // SQLite would delete the log
		return nil
	}
	path, err := filepath.EvalSymlinks(path) // as SQLite does to find the log
	if err != nil {
		return err
	}
	settings := url.Values{"mode": {"ro"}, "immutable": {"1"}} // which ignores the log, and so makes none
	if size(path+"-wal") > 0 {
		// An exclusive connection keeps the log's index in memory. A read-only connection can be exclusive only with a VFS
		// that takes no locks.
		noLocks := "unix-none"
		if runtime.GOOS == "windows" {
			noLocks = "win32-none"
		}
		settings = url.Values{"mode": {"ro"}, "vfs": {noLocks}, "_pragma": {"locking_mode(EXCLUSIVE)"}}
	}
	db, err := sql.Open("sqlite", uri(path, settings))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	ctx = context.WithoutCancel(ctx) // an interrupted connection would be replaced
	if err := keepLog(ctx, db); err != nil {
		return err
	}
	if format, err := readFormat(ctx, db, migrations); format == 0 {
		return err
	}
	return read(db)
}

// keepLog stops SQLite from deleting, at close, a log in which it found no valid commit.
func keepLog(ctx context.Context, db *sql.DB) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(driverConn any) error {
		control, ok := driverConn.(sqlite.FileControl)
		if !ok {
			return errors.ErrUnsupported
		}
		_, err := control.FileControlPersistWAL("main", 1)
		return err
	})
}

func size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size()
}

// LogIsShort reports whether the log has lost commits: the index that a killed process left lists frames that are in neither
// the database nor the log. See https://sqlite.org/walformat.html#the_wal_index_header.
func LogIsShort(path string) bool {
	const (
		version, headerBytes                 = 3007000, 48
		pageSizeAt, framesAt, checkpointedAt = 14, 16, 96
		logHeaderBytes, frameHeaderBytes     = 32, 24
	)
	index, _ := state.ReadFile(path + "-shm") // with none, nothing is known
	order := binary.NativeEndian
	if len(index) < checkpointedAt+4 || order.Uint32(index) != version || !bytes.Equal(index[:headerBytes], index[headerBytes:2*headerBytes]) {
		return false
	}
	frames, frameBytes := order.Uint32(index[framesAt:]), frameHeaderBytes+int64(order.Uint16(index[pageSizeAt:]))
	return frames > order.Uint32(index[checkpointedAt:]) && size(path+"-wal") < logHeaderBytes+int64(frames)*frameBytes
}
