package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/smithy-go"

	"github.com/sandpit/sandpit/internal/remote"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

const (
	// Polling starts fast for a local launch, and slows down for one on AWS.
	firstPoll    = 2 * time.Millisecond
	slowestPoll  = 500 * time.Millisecond
	awaitTimeout = 5 * time.Minute
	// cleanupTimeout bounds a call that goes on after its context has ended.
	cleanupTimeout = 20 * time.Second
	defaultRegion  = "us-east-1"
)

// Client is safe for concurrent use.
type Client struct {
	api      *lambdamicrovms.Client
	settings aws.Config
	// isDev is set for a `sandpit dev`, which knows its sandboxes by name.
	isDev bool
	// onServer is set if a sandpit server was asked for by its URL.
	onServer bool
	// scheme and http are used for an endpoint that is only a host name.
	scheme string
	http   *http.Transport
	// routes is nil while only the endpoint's URL can tell.
	routes atomic.Pointer[routesFound]
	// sessions carry commands and files on AWS.
	sessions remote.Sessions
}

// New returns a client for AWS or, if endpoint is not empty, for the server there.
//
// Such a server's MicroVMs are reached at its own address, and named only in
// Host and SNI, so they need no wildcard DNS. The same goes for a server on the
// loopback that the SDK's settings name.
func New(settings aws.Config, endpoint string) (*Client, error) {
	c := &Client{settings: settings, onServer: endpoint != "", scheme: "https", http: http.DefaultTransport.(*http.Transport).Clone()}
	c.http.DisableCompression = true
	c.http.MaxIdleConnsPerHost = c.http.MaxIdleConns // with the default of 2, a busy caller connects for most requests
	c.http.TLSClientConfig = &tls.Config{RootCAs: trustedRoots(settings)}
	c.api = lambdamicrovms.NewFromConfig(settings, func(o *lambdamicrovms.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
	})
	base := aws.ToString(c.api.Options().BaseEndpoint)
	server, err := url.Parse(base)
	if base != "" && (err != nil || server.Host == "" || (server.Scheme != "http" && server.Scheme != "https")) {
		return nil, fmt.Errorf("the endpoint %q is not a URL such as http://127.0.0.1:9100", base)
	}
	if endpoint == "" && !hostname.IsLoopback(server.Host) {
		return c, nil
	}

	c.scheme, c.http.Proxy = server.Scheme, nil
	c.http.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second} // or all calls would go on waiting for a gateway whose machine is lost
	c.http.TLSClientConfig = asServer(server.Hostname(), trustedRoots(settings))
	dial := c.http.DialContext
	c.http.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !hostname.IsLoopback(address) { // dev's endpoints are URLs with ports of their own
			address = net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), server.Scheme))
		}
		return dial(ctx, network, address)
	}
	return c, nil
}

// NewLocal returns a client for the `sandpit dev` at a URL. It reads no AWS settings, and
// does not sign, so it sees the MicroVMs of every region.
func NewLocal(endpoint string) (*Client, error) {
	if endpoint == "" {
		return nil, errors.New("give the URL of a `sandpit dev`, such as http://127.0.0.1:9100")
	}
	c, err := New(aws.Config{Region: defaultRegion, Credentials: aws.AnonymousCredentials{}}, endpoint)
	if err == nil {
		c.isDev = true
	}
	return c, err
}

// Run is [Client.Launch] with all of the API's settings. It does not wait.
func (c *Client) Run(ctx context.Context, input *lambdamicrovms.RunMicrovmInput) (*MicroVM, error) {
	output, err := c.api.RunMicrovm(ctx, input)
	if err != nil {
		return nil, markSDKError(err)
	}
	return c.microVM(aws.ToString(output.MicrovmId), aws.ToString(output.ImageArn), aws.ToString(output.Endpoint)), nil
}

// sentinelError is an error that keeps its own message, and also matches a sentinel.
type sentinelError struct {
	error
	sentinel error
}

func (e sentinelError) Is(target error) bool { return target == e.sentinel }
func (e sentinelError) Unwrap() error        { return e.error }

// markSDKError makes an error of the SDK match [ErrQuota] or [ErrThrottled].
func markSDKError(err error) error {
	switch refused, _ := errors.AsType[smithy.APIError](err); {
	case refused == nil:
	case refused.ErrorCode() == overQuota:
		return sentinelError{err, ErrQuota}
	case refused.ErrorCode() == throttled:
		return sentinelError{err, ErrThrottled}
	}
	return err
}

// markUnknown is markSDKError for a call on a MicroVM, which may also match [ErrNotFound].
func markUnknown(err error) error {
	if _, unknown := errors.AsType[*types.ResourceNotFoundException](err); unknown {
		return sentinelError{err, ErrNotFound}
	}
	return markSDKError(err)
}

// Find returns a MicroVM that exists, or fails with [ErrNotFound]. Except on AWS it also takes the name of one of the key's
// own live MicroVMs, and its error then matches [ErrNoName] too.
func (c *Client) Find(ctx context.Context, id string) (*MicroVM, error) {
	if id != "" && !strings.HasPrefix(id, "microvm-") && !c.onAWS(ctx) {
		return c.findNamed(ctx, id)
	}
	output, err := c.api.GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &id})
	if err != nil {
		return nil, markUnknown(err)
	}
	return c.microVM(id, aws.ToString(output.ImageArn), aws.ToString(output.Endpoint)), nil
}

// List returns every MicroVM of an image, or of all if imageARN is empty.
func (c *Client) List(ctx context.Context, imageARN string) ([]types.MicrovmItem, error) {
	input := &lambdamicrovms.ListMicrovmsInput{MaxResults: aws.Int32(50)}
	if imageARN != "" {
		input.ImageIdentifier = &imageARN
	}
	var items []types.MicrovmItem
	seen := map[string]bool{} // AWS can show one on two pages
	for pages := lambdamicrovms.NewListMicrovmsPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			if id := aws.ToString(item.MicrovmId); !seen[id] {
				seen[id], items = true, append(items, item)
			}
		}
	}
	return items, nil
}
