package dashboard

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

func newControl(options control.Options) *control.Service {
	options.Backend = control.Local(engine.New(engine.Options{}))
	return control.New(options)
}

func withKey(t *testing.T) (*Dashboard, auth.SecretKey) {
	keys := testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t)
	return Mount(teapot, Options{Keys: keys, Control: newControl(control.Options{})}), testkit.Must(keys.Create("ci", nil))(t)
}

func TestFailedSignInsAreLimitedAndLockNoOneOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, key := withKey(t)
		try := func(secret string) int {
			body, w := fmt.Sprintf(`{"accessKeyId":%q,"secretAccessKey":%q}`, key.ID, secret), httptest.NewRecorder()
			d.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "http://localhost/dashboard/api/session", strings.NewReader(body)))
			return w.Code
		}
		statuses := map[int]int{}
		for range 50 {
			statuses[try("guess")]++
		}
		if good := try(key.Secret); statuses[http.StatusUnauthorized] != 20 || statuses[http.StatusTooManyRequests] != 30 || good != http.StatusOK {
			t.Errorf("guesses got %v, and then the secret got %d", statuses, good)
		}
	})
}

func TestRevokingAKeyEndsItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, key := withKey(t)
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+testkit.Must(d.options.Keys.SignIn(key.ID, key.Secret, time.Now().Add(time.Hour)))(t))
		d.replying(d.signedIn(func(_ viewer, r *http.Request) (any, error) {
			testkit.Must(d.options.Keys.Revoke(key.ID))(t)
			select {
			case <-r.Context().Done():
			case <-time.After(5 * time.Second):
			}
			return "private", nil
		}))(w, r)
		if w.Code != http.StatusUnauthorized {
			t.Errorf("got %d: %s", w.Code, w.Body)
		}
	})
}

func TestOnlyTheOperatorLearnsTheCauseOfAnInternalError(t *testing.T) {
	const cause = "/var/lib/sandpit/logs.db is malformed"
	fail := func(options control.Options) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		Mount(teapot, Options{Control: newControl(options)}).replying(func(*http.Request) (any, error) { return nil, errors.New(cause) })(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}
	testkit.Contains(t, fail(control.Options{}).Body.String(), cause)

	var log strings.Builder
	w := fail(control.Options{Hosted: true, Log: slog.New(slog.NewTextHandler(&log, nil))})
	id := w.Header().Get(requestIDHeader)
	if reply := w.Body.String(); strings.Contains(reply, cause) || !strings.Contains(reply, "(request id "+id+")") {
		t.Errorf("the reply to %s is %s", id, reply)
	}
	testkit.Contains(t, log.String(), "requestId="+id, cause)
}
