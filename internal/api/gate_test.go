package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func newControl(hosted bool, log io.Writer) *control.Service {
	return control.New(control.Options{Backend: control.Local(engine.New(engine.Options{})), Hosted: hosted, Log: slog.New(slog.NewTextHandler(log, nil))})
}

func TestOnlyTheOperatorLearnsTheCauseOfAnInternalError(t *testing.T) {
	const path = "/var/lib/sandpit/records.db"
	failure := func(errno syscall.Errno) error { return &fs.PathError{Op: "write", Path: path, Err: errno} }
	for want, cause := range map[string]error{
		"its log has the cause": failure(syscall.EIO),
		"disk is full":          failure(syscall.ENOSPC),
		"It stays suspended.":   fmt.Errorf("in %s: %w", path, fault.Unavailable.Because(failure(syscall.EIO), "It stays suspended.")),
		"No room.":              fault.Unavailable.Because(errors.Join(engine.ErrCapacity, failure(syscall.EIO)), "No room."),
	} {
		for when, serve := range map[string]func(http.ResponseWriter, call) error{
			"at once": func(http.ResponseWriter, call) error { return cause },
			"late":    func(w http.ResponseWriter, c call) error { return json.NewEncoder(w).Encode(lateError(c, nil, cause)) },
		} {
			for _, hosted := range []bool{true, false} {
				var log strings.Builder
				s, w := &server{Options: Options{Control: newControl(hosted, &log)}}, httptest.NewRecorder()
				s.gate(route{Operation: own("Test", http.MethodGet, "/"), serve: serve})(w, httptest.NewRequest(http.MethodGet, "/", nil))
				id, reply := w.Header().Get(requestIDHeader), w.Body.String()
				if strings.Contains(reply, path) == hosted {
					t.Errorf("%s, hosted %t: %s", when, hosted, reply)
				}
				if hosted {
					testkit.Contains(t, reply, want, "(request id "+id+")")
					testkit.Contains(t, log.String(), "requestId="+id, path)
				}
			}
		}
	}
}

func TestFailedSignInsAreLimitedAndLockNoOneOut(t *testing.T) {
	keys := testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t)
	key := testkit.Must(keys.Create("ci", nil))(t)
	for name, c := range map[string]struct {
		present func(r *http.Request, secret string)
		refused int
	}{
		"signature": {func(r *http.Request, secret string) {
			credentials := aws.Credentials{AccessKeyID: key.ID, SecretAccessKey: secret}
			testkit.Check(t, v4.NewSigner().SignHTTP(t.Context(), credentials, r, sigv4.Hash(nil), sigv4.LambdaService, "us-east-1", time.Now()))
		}, http.StatusForbidden},
		"token": {func(r *http.Request, secret string) { r.Header.Set("Authorization", "Bearer "+secret) }, http.StatusUnauthorized},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			handler := NewHandler(Options{
				Control: newControl(false, &log), Keys: keys,
				Metrics: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), MetricsToken: key.Secret,
			})
			try := func(secret string) int {
				r, w := httptest.NewRequest(http.MethodGet, "http://api.test/metrics", nil), httptest.NewRecorder()
				c.present(r, secret)
				handler.ServeHTTP(w, r)
				return w.Code
			}
			statuses := map[int]int{}
			for range 300 {
				statuses[try("guess")]++
			}
			lines, good := strings.Count(log.String(), "\n"), try(key.Secret)
			if statuses[c.refused] != 100 || statuses[http.StatusTooManyRequests] != 200 || lines != 20 || good != http.StatusOK {
				t.Errorf("%s: guesses got %v and logged %d lines, and then the secret got %d", name, statuses, lines, good)
			}
		})
	}
}

// slowClient sends a byte after each pause, and keeps to the read deadline as a server would.
type slowClient struct {
	*httptest.ResponseRecorder
	rest     io.Reader
	pause    time.Duration
	deadline time.Time
}

func (c *slowClient) SetReadDeadline(deadline time.Time) error {
	c.deadline = deadline
	return nil
}

func (c *slowClient) Read(p []byte) (int, error) {
	time.Sleep(c.pause)
	if time.Now().After(c.deadline) {
		return 0, os.ErrDeadlineExceeded
	}
	return c.rest.Read(p[:1])
}

func TestAStreamedBodyWithNoDeclaredHashMayTakeAMinuteForEachPause(t *testing.T) {
	keys := testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t)
	key := testkit.Must(keys.Create("ci", nil))(t)
	for _, c := range []struct {
		streamed bool
		pause    time.Duration
		want     int
	}{
		{true, 50 * time.Second, http.StatusOK},
		{true, 70 * time.Second, http.StatusRequestTimeout},
		{false, 50 * time.Second, http.StatusRequestTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := &slowClient{ResponseRecorder: httptest.NewRecorder(), rest: strings.NewReader("abc"), pause: c.pause}
			r := httptest.NewRequest(http.MethodPut, "http://api.test/", client)
			credentials := aws.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret}
			testkit.Check(t, v4.NewSigner().SignHTTP(t.Context(), credentials, r, sigv4.Hash([]byte("abc")), sigv4.LambdaService, "us-east-1", time.Now()))
			s := &server{Options: Options{Control: newControl(false, io.Discard), Keys: keys}, refusals: rate.NewLimiter(0, 0), failures: auth.NewFailures(100, 10)}
			s.gate(route{Operation: own("Test", http.MethodPut, "/"), streamed: c.streamed, serve: func(http.ResponseWriter, call) error { return nil }})(client, r)
			if client.Code != c.want {
				t.Errorf("%+v: %d %s", c, client.Code, client.Body)
			}
		})
	}
}
