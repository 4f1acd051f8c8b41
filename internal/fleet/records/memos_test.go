package records

import (
	"testing"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func TestMemos(t *testing.T) {
	db := connect(t, postgres.Database(t))
	memos := NewMemos(db)
	testkit.Check(t, memos.Remember("old", []byte("value")))
	testkit.Check(t, memos.Remember("k\x00", []byte("first")))
	run(t, db, `UPDATE memos SET expires_at = expires_at - $1::interval`, control.MemoLifetime)
	testkit.Check(t, memos.Remember("k\x00", []byte("second\x00")))
	for key, want := range map[string]string{"k\x00": "second\x00", "old": "", "unknown": ""} {
		if got := testkit.Must(memos.Recall(key))(t); string(got) != want || (got == nil) != (want == "") {
			t.Errorf("%q is %q, want %q", key, got, want)
		}
	}
}

func TestSweepLeavesWhatHasNotExpired(t *testing.T) {
	db := connect(t, postgres.Database(t))
	run(t, db, `INSERT INTO memos SELECT int4send(n), '', 'epoch' FROM generate_series(0, $1) AS n`, sweepBatch)
	run(t, db, `INSERT INTO turns (key, holder, expires_at) VALUES ('', 'dead', 'epoch')`)
	testkit.Check(t, NewMemos(db).Remember("k", nil))
	defer testkit.Must(NewTurns(db).Take("k"))(t)()
	testkit.Check(t, Sweep(t.Context(), db))
	for _, table := range []string{"memos", "turns"} {
		if all, live := count(t, db, table), count(t, db, table+` WHERE expires_at > now()`); all != 1 || live != 1 {
			t.Errorf("%s has %d rows, of which %d are live", table, all, live)
		}
	}
}
