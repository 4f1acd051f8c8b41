package store

import (
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/state"
)

// tallySchema is not a migration, so that the first release can still use the file, and a start needs no disk space. The
// triggers clear the sum when another program changes a record.
const tallySchema = `
	CREATE TABLE tally (id BLOB NOT NULL, commits INTEGER NOT NULL, sum INTEGER);
	CREATE TRIGGER inserted AFTER INSERT ON records BEGIN UPDATE tally SET sum = NULL; END;
	CREATE TRIGGER updated  AFTER UPDATE ON records BEGIN UPDATE tally SET sum = NULL; END;
	CREATE TRIGGER deleted  AFTER DELETE ON records BEGIN UPDATE tally SET sum = NULL; END`

// tally is the commit count and checksum of the records, which every commit updates. SQLite itself notices neither a lost
// log nor a changed or stale page.
type tally struct {
	mark
	// sum is the exclusive or of the records' checksums.
	sum sql.Null[int64]
}

// mark identifies a database and counts its commits. Its bytes are a stored format.
type mark struct {
	ID      [16]byte
	Commits int64
}

type querier interface {
	Query(query string, args ...any) (*sql.Rows, error)
	QueryRow(query string, args ...any) *sql.Row
}

// readTally returns zero for a database that has none yet.
func readTally(db querier) (t tally, err error) {
	var exists bool
	if err := db.QueryRow("SELECT count(*) FROM sqlite_schema WHERE name = 'tally'").Scan(&exists); err != nil || !exists {
		return t, err
	}
	var id []byte
	err = db.QueryRow("SELECT id, commits, sum FROM tally").Scan(&id, &t.Commits, &t.sum)
	copy(t.ID[:], id)
	return t, err
}

// beginTally returns the current tally. It first creates the table, or recomputes the sum, if necessary.
func beginTally(tx *sql.Tx) (tally, error) {
	t, err := readTally(tx)
	if err == nil && t.mark == (mark{}) {
		rand.Read(t.ID[:])
		_, err = tx.Exec(tallySchema+"; INSERT INTO tally VALUES (?, 0, NULL)", t.ID[:])
	}
	if err != nil || t.sum.Valid {
		return t, err
	}
	rows, err := selectRows(tx, "ORDER BY rowid")
	t.sum = sql.Null[int64]{V: sumOf(rows), Valid: true}
	return t, err
}

func sumOf(rows []row) (sum int64) {
	for _, r := range rows {
		hash := sha256.Sum256([]byte(r.kind + "\x00" + r.key + "\x00" + r.record))
		sum ^= int64(binary.BigEndian.Uint64(hash[:]))
	}
	return sum
}

// MarkFile is the file that records how many commits the store at path has had. The store works without it. Its name differs
// from the store's, so that copying back an old records.db* does not replace it.
func MarkFile(path string) string {
	return filepath.Join(filepath.Dir(path), "commits-of-"+strings.TrimSuffix(filepath.Base(path), ".db"))
}

// writeMark runs after a commit and does not sync, so the file may be behind the store but never ahead. It writes in place,
// which works on a full disk. A failure only makes the file lag.
func writeMark(path string, m mark) {
	file, err := os.OpenFile(MarkFile(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	data, _ := binary.Append(nil, binary.BigEndian, m) // it has a fixed size
	_, _ = file.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0)
}

// readMark returns zero if the file is missing or damaged.
func readMark(path string) (m mark) {
	data, _ := state.ReadFile(MarkFile(path))
	n, err := binary.Decode(data, binary.BigEndian, &m)
	if err != nil || len(data) < n+crc32.Size || binary.BigEndian.Uint32(data[n:]) != crc32.ChecksumIEEE(data[:n]) {
		return mark{}
	}
	return m
}
