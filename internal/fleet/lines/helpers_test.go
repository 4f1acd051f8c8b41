package lines

import (
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	shop = "arn:aws:lambda:us-east-1:123456789012:microvm-image:shop"
	blog = "arn:aws:lambda:us-east-1:123456789012:microvm-image:blog"
)

func open(t testing.TB, url string, budget int64) *Store {
	db := testkit.Must(database.Open(t.Context(), url, slog.New(slog.DiscardHandler)))(t)
	t.Cleanup(db.Close)
	return New(db, Options{BudgetBytes: budget, Warn: func(err error) { t.Error(err) }})
}

// add stores a batch of a new sender.
func add(t testing.TB, s *Store, batch forward.Batch) {
	t.Helper()
	batch.Sender, batch.Number = rand.Text(), 1
	testkit.Check(t, s.Add(t.Context(), batch))
}

func printed(source, microVM string, at time.Time, texts ...string) (batch forward.Batch) {
	for _, text := range texts {
		batch.Lines = append(batch.Lines, forward.Line{Source: source, MicroVM: microVM, Time: at.UnixMicro(), Stream: "stdout", Text: []byte(text)})
	}
	return batch
}

// textsOf reads all that a reader has not yet seen.
func textsOf(t testing.TB, reader *logs.Reader) (texts []string) {
	t.Helper()
	for {
		lines := testkit.Must(reader.Next(t.Context()))(t)
		if len(lines) == 0 {
			return texts
		}
		for _, line := range lines {
			texts = append(texts, line.Text)
		}
	}
}

func stored(t testing.TB, s *Store, source, microVM string) []string {
	t.Helper()
	return textsOf(t, logs.NewReader(s, logs.Query{Source: source, MicroVM: microVM}))
}

func number(t testing.TB, s *Store, sql string) (n int64) {
	t.Helper()
	testkit.Check(t, s.row(t.Context(), sql, nil, &n))
	return n
}
