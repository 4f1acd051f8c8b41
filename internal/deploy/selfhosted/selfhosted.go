// Package selfhosted deploys a service to a `sandpit serve`, and reads its logs.
// What AWS's API can do goes through the SDK, and the rest through sandpit's own routes.
package selfhosted

import (
	"context"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/deploy/images"
)

// Server is a sandpit server, in one region.
type Server struct {
	URL      *url.URL
	MicroVMs *client.Client

	settings aws.Config
	api      *lambdamicrovms.Client
	images   *images.Client
}

// New returns a Server. It sends no request.
func New(settings aws.Config, endpoint string) (*Server, error) {
	settings.RetryMaxAttempts = 3 // so that a full server's refusal is seen before a launch times out
	microVMs, err := client.New(settings, endpoint)
	if err != nil {
		return nil, err
	}
	// ConfigSources is cleared so that AWS_ENDPOINT_URL_LAMBDA_MICROVMS cannot send a deletion elsewhere.
	settings.BaseEndpoint, settings.ConfigSources = &endpoint, nil
	if settings.HTTPClient == nil {
		settings.HTTPClient = awshttp.NewBuildableClient()
	}
	parsed, err := url.Parse(strings.TrimRight(endpoint, "/"))
	return &Server{parsed, microVMs, settings, lambdamicrovms.NewFromConfig(settings), images.New(settings)}, err
}

// Region is the one that requests are signed for.
func (s *Server) Region() string { return s.settings.Region }

// call fails with a [caller.Refusal] if the server refuses.
func (s *Server) call(ctx context.Context, method, path string, body caller.Payload, reply any) error {
	own := caller.Caller{URL: s.URL.String(), Region: s.settings.Region, Credentials: s.settings.Credentials, HTTP: s.settings.HTTPClient}
	return own.Call(ctx, method, path, body, reply)
}
