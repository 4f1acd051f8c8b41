// Package awsfront makes a `sandpit serve` pass for AWS. It closes sandpit's own routes, keeps AWS's limit on
// connections, and can deny an action, expire tokens and spoil the link.
package awsfront

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// MaxConnections is AWS's limit for the smallest MicroVM.
const MaxConnections = 8

// Front is safe for concurrent use.
type Front struct {
	// URL is for AWS_ENDPOINT_URL.
	URL string
	// Link is between a client and the shells that it opens from now on.
	Link

	server http.Handler

	mu      sync.Mutex
	denied  string
	outputs map[string]string
	// shells counts the open ones by host, and expired says of each token that has been seen whether it is.
	shells  map[string]int
	expired map[string]bool
	counts  Counts
}

// Counts are of all that the front has seen.
type Counts struct {
	// OwnRoutes are requests that AWS would not know, and Tokens are the shells'.
	OwnRoutes, Tokens int
	// Shells were opened, and the other two refused.
	Shells, Crowded, Expired int
}

// New listens on the loopback until the test ends.
func New(t testing.TB, server string) *Front {
	target := testkit.Must(url.Parse(server))(t)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	f := &Front{server: proxy, shells: map[string]int{}, expired: map[string]bool{}}
	web := httptest.NewServer(f)
	t.Cleanup(web.Close)
	t.Cleanup(f.Drop)
	f.URL = web.URL
	return f
}

func (f *Front) locked(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
}

func (f *Front) Counts() (counts Counts) {
	f.locked(func() { counts = f.counts })
	return counts
}

// OpenShells counts those of every MicroVM.
func (f *Front) OpenShells() (open int) {
	f.locked(func() {
		for _, n := range f.shells {
			open += n
		}
	})
	return open
}

// Deny refuses the calls whose path ends so, as IAM would. Empty denies nothing.
func (f *Front) Deny(pathEnd string) { f.locked(func() { f.denied = pathEnd }) }

// SetOutputs gives every stack these.
func (f *Front) SetOutputs(outputs map[string]string) { f.locked(func() { f.outputs = outputs }) }

// ExpireTokens refuses each token that has opened a shell so far. As on AWS, open shells go on.
func (f *Front) ExpireTokens() {
	f.locked(func() {
		for token := range f.expired {
			f.expired[token] = true
		}
	})
}

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var serve http.HandlerFunc = f.server.ServeHTTP
	f.locked(func() {
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, "/sandpit/"):
			f.counts.OwnRoutes++
			serve = refuse(http.StatusNotFound, "UnknownOperationException")
		case f.denied != "" && strings.HasSuffix(path, f.denied):
			serve = refuse(http.StatusForbidden, "AccessDeniedException")
		case strings.HasSuffix(path, "/shell-auth-token"):
			f.counts.Tokens++
		case path == "/" && strings.Contains(r.Header.Get("Authorization"), "/cloudformation/"):
			serve = describeStacks(f.outputs)
		case path == "/shell":
			serve = f.admitShellLocked(r)
		}
	})
	serve(w, r)
}

func (f *Front) admitShellLocked(r *http.Request) http.HandlerFunc {
	token := r.Header.Get("X-aws-proxy-auth")
	switch {
	case f.expired[token]:
		f.counts.Expired++
		return refuseAtEndpoint(http.StatusForbidden, "UNAUTHORIZED")
	case f.shells[r.Host] == MaxConnections:
		f.counts.Crowded++
		return refuseAtEndpoint(http.StatusTooManyRequests, "LIMIT_EXCEEDED")
	}
	f.expired[token] = false
	f.shells[r.Host]++
	f.counts.Shells++
	return func(w http.ResponseWriter, r *http.Request) {
		defer f.locked(func() { f.shells[r.Host]-- })
		f.server.ServeHTTP(linkWriter{w, &f.Link}, r)
	}
}

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amzn-Errortype", code)
		w.WriteHeader(status)
		fmt.Fprint(w, `{"message": "The front refuses this"}`)
	}
}

func refuseAtEndpoint(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-aws-proxy-error", code)
		w.WriteHeader(status)
	}
}

func describeStacks(outputs map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<DescribeStacksResponse><DescribeStacksResult><Stacks><member><StackStatus>CREATE_COMPLETE</StackStatus><Outputs>")
		for key, value := range outputs {
			fmt.Fprintf(w, "<member><OutputKey>%s</OutputKey><OutputValue>%s</OutputValue></member>", key, value)
		}
		fmt.Fprint(w, "</Outputs></member></Stacks></DescribeStacksResult></DescribeStacksResponse>")
	}
}
