package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/lib/environments"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

const (
	workspace = "/workspace"
	// claimTimeout is how long a worker looks for its session's work.
	claimTimeout = 2 * time.Minute
	// crowdedFactor bounds the wait, as a multiple of the timeout, while the worker is offered other sessions' work.
	crowdedFactor = 15
	// reclaimAfter is how long an item that another worker has seen, and left, stays hidden.
	reclaimAfter = 2 * time.Second
)

// serveSession returns when the session has ended, or has been idle for a minute.
// The key is only ever passed as a value, so no tool inherits it.
func serveSession(ctx context.Context, l launch, key string) error {
	client := newClient(l.AnthropicURL, key)
	work, err := claim(ctx, client, l, claimTimeout)
	if err != nil {
		return fmt.Errorf("claiming the work of %s: %w", l.SessionID, err)
	}
	if work == nil {
		slog.Info("no work came; another worker may have the session", "session", l.SessionID)
		return nil
	}
	worker := environments.NewEnvironmentWorker(client, environments.EnvironmentWorkerOptions{Workdir: workspace})
	return worker.HandleItem(ctx, environments.HandleItemOptions{
		WorkID:         work.ID,
		EnvironmentID:  l.EnvironmentID,
		SessionID:      l.SessionID,
		EnvironmentKey: key,
		WorkSecret:     work.Secret,
	})
}

func newClient(baseURL, key string) anthropic.Client {
	options := []option.RequestOption{option.WithAuthToken(key)}
	if baseURL != "" {
		options = append(options, option.WithBaseURL(baseURL))
	}
	return anthropic.NewClient(options...)
}

// claim takes this session's item off the queue, or returns nil if none comes in time.
//
// All sessions share the queue. The SDK's WorkPoller acknowledges whatever it is handed, which
// would take another session's work away. An item that is not acknowledged is offered again.
func claim(ctx context.Context, client anthropic.Client, l launch, timeout time.Duration) (*anthropic.BetaSelfHostedWork, error) {
	queue := client.Beta.Environments.Work
	requestTimeout := option.WithRequestTimeout(30 * time.Second)
	var failure error
	start := time.Now()
	for deadline := start.Add(timeout); time.Now().Before(deadline); {
		work, err := queue.Poll(ctx, l.EnvironmentID, anthropic.BetaEnvironmentWorkPollParams{
			AnthropicWorkerID:  anthropic.String(l.microVMID),
			ReclaimOlderThanMs: anthropic.Int(reclaimAfter.Milliseconds()),
		}, requestTimeout)
		if err == nil && work != nil && work.Data.ID == l.SessionID {
			if _, err = queue.Ack(ctx, work.ID, anthropic.BetaEnvironmentWorkAckParams{EnvironmentID: l.EnvironmentID}, requestTimeout); err == nil {
				return work, nil
			}
		}
		failure = err
		if isRefusal(err) {
			break
		}
		if work != nil {
			// The queue is crowded, so other workers may keep being the first to see this session's item.
			deadline = start.Add(min(time.Since(start)+timeout, crowdedFactor*timeout))
		}
		if err != nil || work == nil {
			// The delay is random, so that the same worker does not always see a returned item first.
			time.Sleep(rand.N(time.Second))
		}
	}
	return nil, failure
}

// isRefusal reports whether the key or the environment is wrong, which a retry cannot fix.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[*anthropic.Error](err)
	if !ok {
		return false
	}
	switch refusal.StatusCode {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return true
	}
	return false
}
