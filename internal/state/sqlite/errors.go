package sqlite

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/sandpit/sandpit/internal/state"
)

// code returns SQLite's extended result code, whose low byte is the primary one, or zero.
func code(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code()
	}
	return 0
}

// IsDamage reports whether an error is caused by the file's content, and not by a temporary failure.
func IsDamage(err error) bool {
	switch code := code(err); code & 0xff {
	case codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB:
		return true
	case codes.SQLITE_IOERR:
		return code == codes.SQLITE_IOERR_READ || code == codes.SQLITE_IOERR_SHORT_READ || code == codes.SQLITE_IOERR_CORRUPTFS
	case codes.SQLITE_ERROR: // the header or the schema is not as it was written
		return strings.Contains(err.Error(), "no such table") || strings.Contains(err.Error(), "unsupported file format")
	}
	return false
}

// CannotOpen reports whether an error is a failure to open or make one of a database's files.
func CannotOpen(err error) bool { return code(err)&0xff == codes.SQLITE_CANTOPEN }

// CheckFile fails if one of [Files] exists but cannot be opened with flag. The process must not have the database open,
// since closing the file would drop its locks.
func CheckFile(path string, flag int) error {
	_, err := state.CheckFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return file.Close()
}
