package client

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestHTTPClientKeepsItsTokenAndThenRenewsIt(t *testing.T) {
	var seen []string
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen = append(seen, r.URL.Path+" "+r.Header.Get(tokenHeader)); r.URL.Path == "/moved" {
			http.Redirect(w, r, "http://127.0.0.1:1/elsewhere", http.StatusFound)
		}
	}))
	defer endpoint.Close()
	c, err := NewLocal(endpoint.URL)
	if err != nil {
		t.Fatal(err)
	}
	vm, issued := c.microVM("microvm-1", "", endpoint.URL), 0
	shellTransport := vm.Transport(DefaultPort).(*transport)
	shellTransport.issue = func(context.Context) (map[string]string, error) {
		issued++
		return map[string]string{tokenHeader: fmt.Sprint(issued)}, nil
	}
	get := func(path string) {
		response, err := vm.HTTPClient().Get(path)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
	}

	get("/first")
	get("/moved")
	shellTransport.renewAt = shellTransport.renewAt.Add(-(tokenMinutes - 1) * time.Minute) // a minute before it expires
	get("/late")
	if got, want := fmt.Sprint(seen), "[/first 1 /moved 1 /elsewhere 1 /late 2]"; got != want {
		t.Errorf("the endpoint saw %s, want %s", got, want)
	}
}
