package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"self-hosted-webhook/internal/assignment"
)

var mine = launch{assignment.Assignment{SessionID: "mine", EnvironmentID: "env_1", KeySecretID: "secret"}, "microvm-1"}

// serveQueue offers each session's work in turn, where "" is an empty poll. It records all other calls.
func serveQueue(t *testing.T, sessions ...string) (url string, calls *[]string) {
	calls = new([]string)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Header.Get("Authorization") != "Bearer key":
			http.Error(w, "{}", http.StatusUnauthorized)
		case path.Base(r.URL.Path) != "poll":
			*calls = append(*calls, strings.TrimPrefix(r.URL.Path, "/v1/environments/env_1/work/"))
			fmt.Fprint(w, "{}")
		case len(sessions) == 0 || sessions[0] == "":
			sessions = sessions[min(1, len(sessions)):]
			fmt.Fprint(w, "null")
		default:
			fmt.Fprintf(w, `{"id": "work_%[1]s", "data": {"type": "session", "id": %[1]q}}`, sessions[0])
			sessions = sessions[1:]
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, calls
}

func TestClaimTouchesOnlyItsOwnWork(t *testing.T) {
	url, calls := serveQueue(t, "theirs", "", "theirs", "mine", "later")
	work, err := claim(t.Context(), newClient(url, "key"), mine, time.Minute)
	if err != nil || work == nil || work.ID != "work_mine" || fmt.Sprint(*calls) != "[work_mine/ack]" {
		t.Errorf("got %v, %v after the calls %v", work, err, *calls)
	}
}

func TestClaimGivesUp(t *testing.T) {
	url, calls := serveQueue(t, "theirs")
	if work, err := claim(t.Context(), newClient(url, "key"), mine, 50*time.Millisecond); work != nil || err != nil || len(*calls) > 0 {
		t.Errorf("with no work of its own: %v, %v after the calls %v", work, err, *calls)
	}
	_, err := claim(t.Context(), newClient(url, "wrong"), mine, time.Hour)
	if refusal, ok := err.(*anthropic.Error); !ok || refusal.StatusCode != http.StatusUnauthorized {
		t.Errorf("with a wrong key: %v", err)
	}
}

// crowd is a queue with no network, which offers other sessions' work until a time.
type crowd struct{ until time.Time }

func (c crowd) Do(*http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	session := "mine"
	if time.Now().Before(c.until) {
		session = "theirs"
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"id": "work_1", "data": {"type": "session", "id": %q}}`, session)
	return w.Result(), nil
}

func TestClaimOutwaitsACrowdButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for lasts, want := range map[time.Duration]bool{3 * claimTimeout: true, time.Hour: false} {
			client := anthropic.NewClient(option.WithAuthToken("key"), option.WithHTTPClient(crowd{time.Now().Add(lasts)}))
			if work, err := claim(t.Context(), client, mine, claimTimeout); err != nil || (work != nil) != want {
				t.Errorf("in a crowd that lasts %s: %v, %v", lasts, work, err)
			}
		}
	})
}

func TestHooksTakeOneLaunch(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	launched := make(chan launch)
	go func() {
		received, err := awaitLaunch(t.Context(), listener)
		if err != nil {
			t.Error(err)
		}
		launched <- received
	}()
	post := func(hook, payload string) (status int) {
		body := fmt.Sprintf(`{"microvmId": "microvm-1", "runHookPayload": %q}`, payload)
		response, err := http.Post(fmt.Sprint("http://", listener.Addr(), "/aws/lambda-microvms/runtime/v1/", hook), "application/json", strings.NewReader(body))
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}

	const payload = `{"sessionId": "mine", "environmentId": "env_1", "keySecretId": "secret"}`
	if got := fmt.Sprint(post("ready", ""), post("run", ""), post("run", "{}"), post("run", payload)); got != "200 400 400 200" {
		t.Fatalf("ready, two bad launches and a good one got %s", got)
	}
	if received := <-launched; received != mine {
		t.Errorf("received %+v", received)
	}
	if status := post("run", payload); status != 0 {
		t.Errorf("a second launch got %d", status)
	}
}
