package testkit

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// App calls an app in a guest.
type App struct {
	T      testing.TB
	Client *http.Client
	URL    string
	// Header goes with every request.
	Header http.Header
}

// Do makes a request and returns the reply, whatever its status, with its body read.
func (a App) Do(method, path, body string) (*http.Response, string) {
	a.T.Helper()
	request, err := http.NewRequestWithContext(a.T.Context(), method, a.URL+path, strings.NewReader(body))
	Check(a.T, err)
	maps.Copy(request.Header, a.Header)
	response, err := a.Client.Do(request)
	Check(a.T, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	Check(a.T, err)
	return response, string(reply)
}

// Must is Do for a request that must get a 200.
func (a App) Must(method, path, body string) string {
	a.T.Helper()
	response, reply := a.Do(method, path, body)
	if response.StatusCode != http.StatusOK {
		a.T.Fatalf("%s %s: %s %v %s", method, path, response.Status, response.Header, reply)
	}
	return reply
}

// State asks the probe about itself.
func (a App) State() probe.State {
	a.T.Helper()
	var state probe.State
	Check(a.T, json.Unmarshal([]byte(a.Must(http.MethodGet, "/state", "")), &state))
	return state
}
