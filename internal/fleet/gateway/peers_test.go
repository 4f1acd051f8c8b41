package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// servedBy sends a request to the pinned route, and returns the id of the gateway that served it.
func (r *rig) servedBy(key int) string {
	request, recorder := httptest.NewRequest(http.MethodPost, fmt.Sprint("/", key), strings.NewReader("body")), httptest.NewRecorder()
	request.Header.Set(pinnedHeader, "192.0.2.66:6")
	r.front().ServeHTTP(recorder, request)
	id, rest, _ := strings.Cut(recorder.Body.String(), " ")
	if rest != request.RemoteAddr+" body" {
		r.t.Fatalf("the request from %s arrived as %q", request.RemoteAddr, recorder.Body)
	}
	if recorder.Header().Get("Plain") != "true" {
		r.t.Fatal("a request in plain HTTP arrived as if it had come by TLS")
	}
	return id
}

func TestOneGatewayServesAllOfAKeysPinnedRequests(t *testing.T) {
	const keys = 40
	first := newRig(t, nil)
	second := first.open(first.options)
	testkit.Check(t, first.peers.refresh(t.Context()))
	served := map[string]int{}
	for key := range keys {
		id := first.servedBy(key)
		if served[id]++; second.servedBy(key) != id {
			t.Errorf("the gateways disagree on key %d", key)
		}
	}
	if served[first.id] == 0 || served[second.id] == 0 {
		t.Errorf("the keys are shared as %v", served)
	}
}

func TestAPinnedRequestIsServedWholeIfItsGatewayIsDead(t *testing.T) {
	r := newRig(t, nil)
	dead := r.workers(1)[0] // only for an address that refuses connections
	dead.Close()
	r.exec("INSERT INTO gateways VALUES ('dead', $1, now() + interval '1 hour')", r.members.view.Load().byID[dead.ID].info().Profile.Address)
	testkit.Check(t, r.peers.refresh(t.Context()))
	for key := range 40 {
		if id := r.servedBy(key); id != r.id {
			t.Fatalf("%s served it", id)
		}
	}
}
