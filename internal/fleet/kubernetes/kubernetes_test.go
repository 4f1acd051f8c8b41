package kubernetes

import (
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var worker = Pod{Namespace: "fleet", Account: "worker", Name: "worker-1", UID: "uid-1"}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// apiServer stands in for the real one, which e2e/cluster uses.
func apiServer(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	dir := t.TempDir()
	write(t, filepath.Join(dir, "ca.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	write(t, filepath.Join(dir, "token"), "first")
	client, err := newClient(server.Listener.Addr().String(), dir)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// answering expects one request, given as its method, path and body.
func answering(t *testing.T, want string, code int, reply string) *Client {
	t.Helper()
	return apiServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if got := strings.TrimSpace(r.Method + " " + r.URL.Path + " " + string(body)); got != want {
			t.Errorf("got the request %s, want %s", got, want)
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, reply)
	})
}

func TestReview(t *testing.T) {
	const request = `POST /apis/authentication.k8s.io/v1/tokenreviews ` +
		`{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","spec":{"token":"secret","audiences":["sandpit"]}}`
	const good = `{"status": {"authenticated": true, "audiences": ["sandpit"], "user": {"username": "system:serviceaccount:fleet:worker",
		"extra": {"authentication.kubernetes.io/pod-name": ["worker-1"], "authentication.kubernetes.io/pod-uid": ["uid-1"]}}}}`
	if pod, err := answering(t, request, 201, good).Review(t.Context(), "secret\n"); pod != worker || err != nil {
		t.Errorf("got %+v, %v", pod, err)
	}
	for name, reply := range map[string]string{
		"unknown":          strings.Replace(good, "true", "false", 1),
		"another audience": strings.Replace(good, `"sandpit"`, `"api"`, 1),
		"a person's":       strings.Replace(good, "system:serviceaccount:", "", 1),
		"bound to no pod":  strings.Replace(good, "pod-uid", "node-uid", 1),
	} {
		if _, err := answering(t, request, 201, reply).Review(t.Context(), "secret"); !errors.Is(err, ErrRejected) {
			t.Errorf("%s: got %v, want a rejection", name, err)
		}
	}
	_, err := answering(t, request, 403, `{"message": "cannot create tokenreviews"}`).Review(t.Context(), "secret")
	if err == nil || errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), "cannot create tokenreviews") {
		t.Errorf("a gateway without its role got %v, want the server's reason and no rejection", err)
	}
}

func TestState(t *testing.T) {
	const ready = `{"metadata": {"uid": "uid-1"}, "status": {"phase": "Running",
		"conditions": [{"type": "Initialized", "status": "True"}, {"type": "Ready", "status": "True"}]}}`
	for _, c := range []struct {
		name  string
		code  int
		reply string
		want  State
	}{
		{"ready", 200, ready, Ready},
		{"not ready", 200, strings.Replace(ready, `"Ready", "status": "True"`, `"Ready", "status": "False"`, 1), NotReady},
		{"replaced", 200, strings.Replace(ready, "uid-1", "uid-2", 1), Gone},
		{"failed", 200, strings.Replace(ready, "Running", "Failed", 1), Gone},
		{"succeeded", 200, strings.Replace(ready, "Running", "Succeeded", 1), Gone},
		{"deleted", 404, `{"reason": "NotFound", "details": {"kind": "pods", "name": "worker-1"}}`, Gone},
		{"a proxy's 404", 404, "not found", ""},
		{"an unknown path", 404, `{"reason": "NotFound", "details": {}}`, ""},
		{"not a pod", 200, `{}`, ""},
		{"forbidden", 403, `{"reason": "Forbidden", "details": {"kind": "pods", "name": "worker-1"}}`, ""},
	} {
		got, err := answering(t, "GET /api/v1/namespaces/fleet/pods/worker-1", c.code, c.reply).State(t.Context(), worker)
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q, %v, want %q", c.name, got, err, c.want)
		}
	}
}

func TestTheTokenIsReadForEachCall(t *testing.T) {
	sent := make(chan string, 1)
	client := apiServer(t, func(w http.ResponseWriter, r *http.Request) {
		sent <- r.Header.Get("Authorization")
		_, _ = io.WriteString(w, `{"metadata": {"uid": "uid-1"}}`)
	})
	for _, token := range []string{"second", "third"} {
		write(t, client.tokenFile, token+"\n")
		if _, err := client.State(t.Context(), worker); err != nil {
			t.Fatal(err)
		}
		if got := <-sent; got != "Bearer "+token {
			t.Errorf("sent %q, want the token %q", got, token)
		}
	}
}
