package sqlite

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestFormats(t *testing.T) {
	path := filepath.Join(t.TempDir(), "test.db")
	migrations := []string{"CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2", "UPDATE t SET a = 5; nonsense"}
	sum := func(format int) (n int, err error) {
		db, err := Open(t.Context(), path, migrations[:format])
		if err != nil {
			return 0, err
		}
		defer db.Close()
		_ = db.QueryRow("SELECT sum(a + b) FROM t").Scan(&n) // the first format has no b
		return n, nil
	}
	_, err := sum(1)
	testkit.Check(t, err)
	if _, err := sum(3); err == nil {
		t.Error("a bad migration passed")
	}
	if n, err := sum(2); n != 3 {
		t.Errorf("want the first format's row, upgraded once and untouched by the bad migration; got %d, %v", n, err)
	}
	if _, err := sum(1); err == nil || !strings.Contains(err.Error(), "a newer sandpit wrote it") {
		t.Errorf("an older release got %v", err)
	}
}
