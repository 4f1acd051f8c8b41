package serve

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

// receiver answers with each status in turn. Zero is a failure to connect.
type receiver struct {
	statuses []int
	got      []string
}

func (r *receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	var change monitor.AlarmChange
	err := json.NewDecoder(request.Body).Decode(&change)
	status := r.statuses[len(r.got)]
	if r.got = append(r.got, change.Alarm); status == 0 {
		return nil, errors.New("connection refused")
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Location": {"/elsewhere"}}, Body: http.NoBody}, err
}

func TestWebhookRetriesInOrderAndKeepsItsURLSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		hook := &receiver{statuses: []int{503, 429, 204, 302, 0, 0, 0, 0, 200}}
		n := newNotifier(slog.New(slog.NewTextHandler(&log, nil)), "https://hooks.test/swordfish", hook)
		for _, name := range []string{"a", "b", "c", "d"} {
			n.alarmed(monitor.AlarmChange{Alarm: name, To: alarm.Alarm})
		}
		time.Sleep(time.Hour)
		n.close()
		if want := strings.Split("aaabccccd", ""); !slices.Equal(hook.got, want) {
			t.Errorf("it got %q, want %q", hook.got, want)
		}
		said := log.String()
		if strings.Count(said, "did not get") != 2 || !strings.Contains(said, "answered 302") || !strings.Contains(said, "connection refused") || strings.Contains(said, "swordfish") {
			t.Errorf("the log has:\n%s", said)
		}
	})
}
