//go:build linux && cluster

package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

const (
	markPath = "/file?path=/mark"
	// callTimeout gives up on a connection that leads to a node that is gone.
	callTimeout = 10 * time.Second
)

// guest is a MicroVM that has state which its image lacks, in memory and in a file.
type guest struct {
	*client.MicroVM
	requests int
	mark     string
}

func limited(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func (f *fleet) launch(t *testing.T) *guest {
	t.Helper()
	g := &guest{MicroVM: testkit.Must(f.client.Launch(limited(t, patience), client.Launch{Image: "shop-app-dev"}))(t), mark: rand.Text()}
	g.must(t, http.MethodPut, markPath, g.mark)
	g.checkState(t)
	return g
}

// launchTwoOnOneNode needs three launches at most.
func (f *fleet) launchTwoOnOneNode(t *testing.T) (first, second *guest, _ *node) {
	t.Helper()
	for earlier := map[*node]*guest{}; ; {
		g := f.launch(t)
		n := f.nodeOf(t, g)
		if earlier[n] != nil {
			return earlier[n], g, n
		}
		earlier[n] = g
	}
}

// nodeOf goes by the address that the guest's connections come from.
func (f *fleet) nodeOf(t *testing.T, g *guest) *node {
	t.Helper()
	from := testkit.Must(netip.ParseAddrPort(g.must(t, http.MethodGet, fetchPath(f.publicURL), "")))(t)
	for _, n := range f.nodes {
		if netip.MustParsePrefix(n.pods).Contains(from.Addr()) {
			return n
		}
	}
	t.Fatalf("%s is no pod's address", from)
	return nil
}

func fetchPath(target string) string { return "/fetch?url=" + url.QueryEscape(target) }

func (g *guest) call(t *testing.T, method, path, body string) (*http.Response, string) {
	t.Helper()
	request := testkit.Must(http.NewRequestWithContext(limited(t, patience), method, path, strings.NewReader(body)))(t)
	response := testkit.Must(g.Transport(client.DefaultPort).RoundTrip(request))(t)
	defer response.Body.Close()
	reply := string(testkit.Must(io.ReadAll(response.Body))(t))
	if failure := response.Header.Get(client.ErrorHeader); failure != "" {
		t.Fatalf("%s %s did not reach %s: %s %s %s", method, path, g.ID, response.Status, failure, reply)
	}
	return response, reply
}

func (g *guest) must(t *testing.T, method, path, body string) string {
	t.Helper()
	response, reply := g.call(t, method, path, body)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s %s: %s %s", method, path, response.Status, reply)
	}
	return reply
}

// checkState also changes it, so an older snapshot would not pass.
func (g *guest) checkState(t *testing.T) {
	t.Helper()
	var state probe.State
	testkit.Check(t, json.Unmarshal([]byte(g.must(t, http.MethodGet, "/state", "")), &state))
	if g.requests++; state.Requests != g.requests {
		t.Fatalf("%s remembers %d requests, want %d", g.ID, state.Requests, g.requests)
	}
	if mark := g.must(t, http.MethodGet, markPath, ""); mark != g.mark {
		t.Fatalf("the file in %s holds %q, want %q", g.ID, mark, g.mark)
	}
}

func (g *guest) suspend(t *testing.T) {
	t.Helper()
	testkit.Check(t, g.Suspend(limited(t, patience)))
	testkit.Check(t, g.Await(t.Context(), client.Suspended))
}

func (g *guest) resume(t *testing.T) {
	t.Helper()
	testkit.Check(t, g.Resume(limited(t, patience)))
	g.awaitRunning(t)
}

func (g *guest) awaitRunning(t *testing.T) {
	t.Helper()
	testkit.Check(t, g.Await(t.Context(), client.Running))
	g.checkState(t)
}

// awaitLoss waits until it has ended, and checks the reason.
func (g *guest) awaitLoss(t *testing.T) {
	t.Helper()
	await(t, g.ID+" has ended", func() error {
		err := g.Await(limited(t, callTimeout), client.Running)
		ended, ok := errors.AsType[*client.EndedError](err)
		if !ok {
			return fmt.Errorf("it has not: %v", err)
		}
		testkit.Contains(t, ended.Reason, "lost with the machine")
		return nil
	})
}
