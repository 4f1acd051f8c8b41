package worker

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// callTimeout is longer than a gateway waits for its database.
	callTimeout = 15 * time.Second
	// commitTimeout allows for a gateway that must read an upload back to check it.
	commitTimeout = 30 * time.Minute
)

// link is the connection to one gateway at a time. It is safe for concurrent use.
type link struct {
	ctx         context.Context
	credentials *identity.Credentials
	addresses   []string

	mu     sync.Mutex
	next   int
	client *http.Client
	hangUp context.CancelFunc
}

func newLink(ctx context.Context, credentials *identity.Credentials, addresses []string) *link {
	return &link{ctx: ctx, credentials: credentials, addresses: addresses, next: rand.N(len(addresses))}
}

func (l *link) current() *http.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		address := l.addresses[l.next%len(l.addresses)]
		var ctx context.Context
		ctx, l.hangUp = context.WithCancel(l.ctx)
		l.client = protocol.NewClient(ctx, l.credentials, func() string { return address }, true)
	}
	return l.client
}

// drop has the next call connect again, to the next address or through the Service. The calls under way are repeated.
func (l *link) drop(client *http.Client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == client {
		l.hangUp()
		l.client, l.next = nil, l.next+1
	}
}

// reconnect is drop for whichever connection there is. Unless toNext is set, it keeps to the same address.
func (l *link) reconnect(toNext bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		return
	}
	l.hangUp()
	if l.client = nil; toNext {
		l.next++
	}
}

// call repeats a request that gets no answer, since all of a gateway's routes allow that.
func call[In, Out any](ctx context.Context, l *link, route protocol.Route[In, Out], in In) (Out, error) {
	return callWithin(ctx, l, route, in, callTimeout)
}

func callWithin[In, Out any](ctx context.Context, l *link, route protocol.Route[In, Out], in In, timeout time.Duration) (out Out, err error) {
	for range len(l.addresses) + 2 {
		if out, err = callOnce(ctx, l, route, in, timeout); !protocol.IsUnanswered(err) || ctx.Err() != nil {
			return out, err
		}
	}
	// It must not look like the worker's own silence to the gateway that hears of it.
	return out, fault.Unavailable.Because(errors.New(err.Error()), "The worker cannot reach a gateway.")
}

func callOnce[In, Out any](ctx context.Context, l *link, route protocol.Route[In, Out], in In, timeout time.Duration) (Out, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := l.current()
	out, err := route.Call(limited, client, identity.GatewayHost, in)
	if protocol.IsUnanswered(err) && ctx.Err() == nil {
		l.drop(client)
	}
	return out, err
}

// bundles is the [bundle.Store] of the gateways.
type bundles struct{ link *link }

func (b bundles) Begin(ctx context.Context, manifest bundle.Manifest) (bundle.Upload, error) {
	return call(ctx, b.link, protocol.BeginBundle, manifest)
}

func (b bundles) Commit(ctx context.Context, id string) error {
	_, err := callWithin(ctx, b.link, protocol.CommitBundle, id, commitTimeout)
	return err
}

func (b bundles) Open(ctx context.Context, id string) (bundle.Download, error) {
	return call(ctx, b.link, protocol.OpenBundle, id)
}
