package monitor

import (
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestWatchDoesNotWaitForALockedStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logs.db")
	store := testkit.Must(logs.Open(t.Context(), path))(t)
	defer store.Close()
	other := testkit.Must(sql.Open("sqlite", path+"?_txlock=immediate"))(t)
	defer other.Close()
	lock := testkit.Must(other.BeginTx(t.Context(), nil))(t)
	m := New(Options{Logs: store, OnError: func(err error) { t.Error(err) }})

	testkit.Must(m.Watch(app, "source", observability.Settings{RetentionDays: 1}))(t)
	testkit.Check(t, lock.Rollback())
	m.Close()

	var microseconds int64
	testkit.Check(t, other.QueryRowContext(t.Context(), "SELECT retention FROM sources").Scan(&microseconds))
	if microseconds != (24 * time.Hour).Microseconds() {
		t.Errorf("the retention is %d µs", microseconds)
	}
}
