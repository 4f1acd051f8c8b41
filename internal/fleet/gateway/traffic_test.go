package gateway

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/testkit"
)

// stalling starts a worker that answers pings, and never reads the body of a guest's request.
func (r *rig) stalling(id string) (arrived <-chan struct{}) {
	credentials := testkit.Must(identity.NewWorker(r.roots))(r.t)
	testkit.Check(r.t, credentials.SetCertificate(testkit.Must(r.options.Authority.IssueWorker(id, credentials.Request()))(r.t)))
	mux, requests := http.NewServeMux(), make(chan struct{})
	protocol.Ping.Handle(mux, func(context.Context, identity.Peer, protocol.None) (protocol.Pong, error) {
		return protocol.Pong{}, nil
	})
	mux.HandleFunc("/app", func(_ http.ResponseWriter, request *http.Request) {
		close(requests)
		<-request.Context().Done()
	})
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(r.t)
	r.t.Cleanup(protocol.Serve(listener, credentials.WorkerServer(), mux))
	testkit.Must(r.members.table.Join(r.t.Context(), rows.Worker{ID: id, Profile: protocol.Profile{Address: listener.Addr().String()}}))(r.t)
	return requests
}

// HTTP/2's window is for a whole connection.
func TestGuestsThatDoNotReadTheirRequestsStallNoOtherCall(t *testing.T) {
	r := newRig(t, nil)
	arrived := r.stalling("a")
	m := testkit.Must(r.members.get(t.Context(), "a"))(t)
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+identity.WorkerHost("a")+"/app", bytes.NewReader(make([]byte, 8<<20))))(t)
	go func() { _, _ = protocol.Send(m.http2For("greedy"), request) }()
	<-arrived

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 200 { // the window fills meanwhile
		for _, client := range []*http.Client{m.control, m.http2For("other")} {
			testkit.Must(protocol.Ping.Call(ctx, client, identity.WorkerHost("a"), protocol.None{}))(t)
		}
	}
}
