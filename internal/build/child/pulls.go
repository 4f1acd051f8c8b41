//go:build linux

package child

import (
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"github.com/sandpit/sandpit/internal/egress"
)

// pullTransport carries every request that is made for an image.
type pullTransport struct {
	// withFallback falls back from HTTPS to HTTP, and is only for the loopback.
	httpsOnly, withFallback http.RoundTripper
	// refused is the latest refusal, which containerd drops in favour of a mirror's "not found".
	refused atomic.Pointer[egress.PullRefusal]
}

// confinePulls also takes over this process's default client, with which
// containerd fetches the URLs that a manifest gives for a layer.
func confinePulls(pulls egress.Pulls) *pullTransport {
	guarded := pulls.Guard(newTransport())
	transport := &pullTransport{httpsOnly: guarded, withFallback: docker.NewHTTPFallback(guarded)}
	http.DefaultClient.Transport = guarded
	return transport
}

func (t *pullTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	next := t.httpsOnly
	if loopback, _ := docker.MatchLocalhost(req.URL.Host); loopback {
		next = t.withFallback
	}
	response, err := next.RoundTrip(req)
	if refusal, ok := errors.AsType[*egress.PullRefusal](err); ok {
		t.refused.Store(refusal)
	}
	return response, err
}
