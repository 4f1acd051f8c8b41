package api

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fault"
	"github.com/sandpit/sandpit/internal/sigv4"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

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
			"late":    func(w http.ResponseWriter, c call) error { return replyIfDone(w, lateError(c, nil, cause), nil) },
		} {
			for _, hosted := range []bool{true, false} {
				var log strings.Builder
				s, w := &server{Options: Options{Hosted: hosted, Log: slog.New(slog.NewTextHandler(&log, nil))}}, httptest.NewRecorder()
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
			testkit.Check(t, v4.NewSigner().SignHTTP(t.Context(), credentials, r, sigv4.Hash(nil), auth.Service, "us-east-1", time.Now()))
		}, http.StatusForbidden},
		"token": {func(r *http.Request, secret string) { r.Header.Set("Authorization", "Bearer "+secret) }, http.StatusUnauthorized},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			microVMs := engine.New(engine.Options{})
			defer microVMs.Close(t.Context())
			handler := NewHandler(Options{
				Engine: microVMs, Keys: keys, Log: slog.New(slog.NewTextHandler(&log, nil)),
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
