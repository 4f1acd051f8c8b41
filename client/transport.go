package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
)

const (
	tokenHeader = "X-aws-proxy-auth"
	portHeader  = "X-aws-proxy-port"
	// ErrorHeader marks a reply that comes from the endpoint, and not from the app.
	ErrorHeader = "X-aws-proxy-error"

	tokenMinutes = 30
	renewAfter   = 20 * time.Minute
)

// URL returns the address of the MicroVM's endpoint.
func (vm *MicroVM) URL() *url.URL {
	if scheme, host, isURL := strings.Cut(vm.endpoint, "://"); isURL { // only under dev
		return &url.URL{Scheme: scheme, Host: host}
	}
	return &url.URL{Scheme: vm.client.scheme, Host: vm.endpoint}
}

// Transport sends requests to one port of the app, whatever host they name,
// with a token for that port alone. It renews the token, and is safe for concurrent use.
func (vm *MicroVM) Transport(port uint16) http.RoundTripper {
	kept, _ := vm.transports.LoadOrStore(port, vm.newTransport(port))
	return kept.(*transport)
}

func (vm *MicroVM) newTransport(port uint16) *transport {
	return &transport{vm: vm, port: port, issue: func(ctx context.Context) (map[string]string, error) {
		issued, err := vm.client.api.CreateMicrovmAuthToken(ctx, &lambdamicrovms.CreateMicrovmAuthTokenInput{
			MicrovmIdentifier:   &vm.ID,
			ExpirationInMinutes: aws.Int32(tokenMinutes),
			AllowedPorts:        []types.PortSpecification{&types.PortSpecificationMemberPort{Value: int32(port)}},
		})
		if err != nil {
			return nil, err
		}
		return issued.AuthToken, nil
	}}
}

type transport struct {
	vm    *MicroVM
	port  uint16
	issue func(context.Context) (headers map[string]string, err error)

	mu      sync.Mutex
	token   string
	renewAt time.Time
}

func (t *transport) currentToken(ctx context.Context) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Round(0) selects the wall clock, which keeps running while a laptop sleeps.
	if now := time.Now().Round(0); now.After(t.renewAt) {
		headers, err := t.issue(ctx)
		if err != nil {
			return "", markUnknown(err)
		}
		t.token, t.renewAt = headers[tokenHeader], now.Add(renewAfter)
	}
	return t.token, nil
}

func (t *transport) forgetToken() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewAt = time.Time{}
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := t.currentToken(request.Context())
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	endpoint := t.vm.URL()
	request = request.Clone(request.Context())
	request.Host, request.URL.Scheme, request.URL.Host = "", endpoint.Scheme, endpoint.Host
	request.Header.Set(tokenHeader, token)
	request.Header.Set(portHeader, strconv.Itoa(int(t.port)))
	return t.vm.client.http.RoundTrip(request)
}
