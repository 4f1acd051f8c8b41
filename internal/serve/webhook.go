package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// queuedChanges may wait for a webhook that is slow or down.
	queuedChanges  = 1000
	webhookTimeout = 10 * time.Second
)

// webhookPauses come before the second and later tries.
var webhookPauses = []time.Duration{time.Second, 5 * time.Second, 30 * time.Second}

// notifier logs each change of an alarm, and posts it to the webhook, in order.
type notifier struct {
	log *slog.Logger
	// url is empty if there is no webhook. It may hold a secret, so it is never logged.
	url    string
	client *http.Client
	queue  chan monitor.AlarmChange
	cancel context.CancelFunc
	work   sync.WaitGroup
}

func newNotifier(log *slog.Logger, webhook string, transport http.RoundTripper) *notifier {
	ctx, cancel := context.WithCancel(context.Background())
	n := &notifier{log: log, url: webhook, queue: make(chan monitor.AlarmChange, queuedChanges), cancel: cancel}
	n.client = &http.Client{
		Transport: transport, Timeout: webhookTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // it would lose the body
	}
	n.work.Go(func() {
		for change := range n.queue {
			if err := n.deliver(ctx, change); err != nil {
				n.giveUp(change, err)
			}
		}
	})
	return n
}

// close comes after the last change. It gives those that wait one more moment.
func (n *notifier) close() {
	close(n.queue)
	defer n.cancel()
	defer time.AfterFunc(2*time.Second, n.cancel).Stop()
	n.work.Wait()
}

func (n *notifier) alarmed(change monitor.AlarmChange) {
	level := slog.LevelInfo
	if change.To == alarm.Alarm {
		level = slog.LevelWarn
	}
	n.log.Log(context.Background(), level, "alarm", "state", change.To, "alarm", change.Alarm, "image", change.Image, "reason", change.Reason)
	if n.url == "" {
		return
	}
	select {
	case n.queue <- change:
	default:
		n.giveUp(change, fmt.Errorf("%d earlier changes are still waiting", queuedChanges))
	}
}

func (n *notifier) giveUp(change monitor.AlarmChange, err error) {
	n.log.Warn("--alarm-webhook did not get a change", "alarm", change.Alarm, "error", err)
}

func (n *notifier) deliver(ctx context.Context, change monitor.AlarmChange) error {
	body, err := json.Marshal(struct {
		monitor.AlarmChange
		// Text is what Slack and its kin show.
		Text string `json:"text"`
	}{change, change.String()})
	if err != nil {
		return err
	}
	for try := 0; ; try++ {
		again, err := n.post(ctx, body)
		if !again || try == len(webhookPauses) || !bounded.Sleep(ctx, webhookPauses[try]) {
			return err
		}
	}
}

// post also says whether another try may help.
func (n *notifier) post(ctx context.Context, body []byte) (again bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.url, bytes.NewReader(body))
	if err != nil {
		return false, errors.Unwrap(err) // without the URL
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := n.client.Do(request)
	if err != nil {
		return true, errors.Unwrap(err)
	}
	response.Body.Close()
	if status := response.StatusCode; status >= 300 {
		return status >= 500 || status == http.StatusTooManyRequests, fmt.Errorf("it answered %d", status)
	}
	return false, nil
}

func isWebhook(text string) bool {
	address, err := url.Parse(text)
	return err == nil && (address.Scheme == "http" || address.Scheme == "https") && address.Hostname() != ""
}
