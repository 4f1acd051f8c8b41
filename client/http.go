package client

import (
	"context"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// DefaultPort is the app's, unless it chooses another.
	DefaultPort = 8080

	retryInterval = 250 * time.Millisecond
	retryTimeout  = 15 * time.Second
)

// HTTPClient sends every request to the app's [DefaultPort], so a URL needs only
// its path. It adds a token and renews it, and no redirect can take that elsewhere.
// A reply with [ErrorHeader] is the endpoint's own, and not the app's.
func (vm *MicroVM) HTTPClient() *http.Client { return vm.HTTPClientAt(DefaultPort) }

// HTTPClientAt is HTTPClient for another port.
func (vm *MicroVM) HTTPClientAt(port uint16) *http.Client {
	if vm.client.onServer { // which holds a request until it can be delivered
		return &http.Client{Transport: vm.Transport(port)}
	}
	return &http.Client{Transport: retryTransport{vm.Transport(port)}}
}

// retryTransport retries a request that AWS's endpoint could not deliver, as is normal just after a launch. It does not retry
// a 502 from the app itself.
type retryTransport struct{ http.RoundTripper }

func (r retryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, hasBody := request.Context(), request.Body != nil && request.Body != http.NoBody
	for started := time.Now(); ; {
		response, err := r.RoundTripper.RoundTrip(request)
		undelivered := err == nil && response.StatusCode == http.StatusBadGateway && response.Header.Get(ErrorHeader) != ""
		if !undelivered || time.Since(started) > retryTimeout || (hasBody && request.GetBody == nil) {
			return response, err
		}
		response.Body.Close()
		if !bounded.Sleep(ctx, retryInterval) {
			return nil, context.Cause(ctx)
		}
		if hasBody {
			request = request.Clone(ctx)
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}
