package lines

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

// sendFromMany has so many workers for each core send to one gateway.
func sendFromMany(b *testing.B, workers int, next func() []forward.Batch) {
	s := open(b, postgres.Database(b), 0)
	b.SetParallelism(workers)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for sender, number := rand.Text(), int64(0); pb.Next(); {
			for _, batch := range next() {
				number++
				batch.Sender, batch.Number = sender, number
				if err := s.Add(b.Context(), batch); err != nil {
					b.Error(err)
				}
			}
		}
	})
	b.StopTimer()
}

// BenchmarkLives stores a MicroVM's start with three lines, and then its end.
func BenchmarkLives(b *testing.B) {
	sendFromMany(b, 100, func() []forward.Batch {
		id := rand.Text()
		moments := func(kinds ...engine.EventKind) (all []forward.Moment) {
			for _, kind := range kinds {
				all = append(all, forward.Moment{Image: shop, MicroVM: id, Moment: monitor.Moment{Time: time.Now(), Kind: kind, Millis: 20}})
			}
			return all
		}
		start := printed(shop, id, time.Now(), "starting", "listening on port 8080", "GET / 200")
		start.Moments = moments(engine.EventLaunched, monitor.Hook, engine.EventStarted)
		return []forward.Batch{start, {Moments: moments(monitor.Hook, engine.EventTerminated)}}
	})
}

func BenchmarkThousandLines(b *testing.B) {
	texts := slices.Repeat([]string{strings.Repeat("x", 100)}, 1000)
	sendFromMany(b, 4, func() []forward.Batch { return []forward.Batch{printed(shop, rand.Text(), time.Now(), texts...)} })
}
