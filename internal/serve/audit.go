package serve

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// auditKeys logs what `sandpit keys` has done, also while no server ran, until stop is called.
func (s *server) auditKeys(ctx context.Context) (stop func()) {
	if s.keys == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	warnings := rate.Sometimes{Interval: time.Hour}
	var work sync.WaitGroup
	work.Go(func() {
		for {
			err := s.keys.TakeChanges(func(c auth.Change) {
				s.report.log.Info("audit", "user", c.User, "at", c.At, "operation", c.Operation, "resource", c.Key.Name,
					"accessKeyId", c.Key.ID, "images", c.Key.Images, "confined", c.Key.Confined, "quota", c.Key.Quota, "outcome", "ok")
			})
			if err != nil {
				warnings.Do(func() { s.report.Warning("a change to the keys is missing from the audit: " + err.Error()) })
			}
			if !bounded.Sleep(ctx, time.Second) {
				return
			}
		}
	})
	return func() {
		cancel()
		bounded.WaitAtMost(time.Second, work.Wait) // it may be removing a file from a frozen disk
	}
}
