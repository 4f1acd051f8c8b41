package protocol

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxMessageBytes is room for a build's secrets, the manifest of the largest guest, or a batch of lines.
	maxMessageBytes = 32 << 20
	// maxAnonymousBytes is for a caller that has no certificate yet.
	maxAnonymousBytes = 64 << 10
)

// ErrNoAnswer is matched by a call that may or may not have taken effect. One that certainly has not matches [ErrUnreachable].
var ErrNoAnswer = errors.New("no answer came")

// IsUnanswered is false for a success, and for an error that the other side has given.
func IsUnanswered(err error) bool {
	return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrUnreachable)
}

// Route is one kind of call.
type Route[In, Out any] struct{ Path string }

// Call sends a request once. host names the other side, as its certificate does.
func (r Route[In, Out]) Call(ctx context.Context, client *http.Client, host string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	response, err := Post(ctx, client, host, r.Path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxMessageBytes)).Decode(&out); err != nil {
		return out, fmt.Errorf("%w: %v", ErrNoAnswer, err)
	}
	return out, nil
}

// Post returns a response only for a success.
func Post(ctx context.Context, client *http.Client, host, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+host+path, body)
	if err != nil {
		return nil, err
	}
	response, err := Send(client, request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	var refusal Error
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, fault.Unavailable.Errorf("Part of the fleet is too old for this call (%s). Finish its upgrade.", path)
	case response.StatusCode != http.StatusUnprocessableEntity || json.NewDecoder(io.LimitReader(response.Body, maxMessageBytes)).Decode(&refusal) != nil:
		return nil, fmt.Errorf("%w: the status was %d", ErrNoAnswer, response.StatusCode)
	}
	return nil, refusal.Err()
}

// Send makes one round trip, and fails with [ErrUnreachable] or [ErrNoAnswer].
func Send(client *http.Client, request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := client.Transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	switch {
	case err == nil:
		return response, nil
	case connected.Load():
		return nil, fmt.Errorf("%w: %v", ErrNoAnswer, err)
	default:
		return nil, fmt.Errorf("%w: %v", ErrUnreachable, err)
	}
}

// Handle serves the route.
func (r Route[In, Out]) Handle(mux *http.ServeMux, serve func(context.Context, identity.Peer, In) (Out, error)) {
	mux.HandleFunc("POST "+r.Path, func(w http.ResponseWriter, request *http.Request) {
		peer, limit := identity.PeerOf(request.TLS), int64(maxMessageBytes)
		if peer == (identity.Peer{}) {
			limit = maxAnonymousBytes
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second)) // both protocols have deadlines
		}
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, request.Body, limit)).Decode(&in); err != nil {
			Refuse(w, fmt.Errorf("reading the request to %s: %w", r.Path, err))
		} else if out, err := serve(request.Context(), peer, in); err != nil {
			Refuse(w, err)
		} else {
			_ = json.NewEncoder(w).Encode(out) // the caller notices
		}
	})
}

// Refuse answers with an error that [Post] returns.
func Refuse(w http.ResponseWriter, err error) {
	w.WriteHeader(http.StatusUnprocessableEntity)
	_ = json.NewEncoder(w).Encode(ErrorOf(err)) // the caller notices
}
