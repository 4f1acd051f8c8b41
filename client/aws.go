package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/aws/imagelogs"
)

var awsDomains = []string{".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws"}

// recheckAfter keeps a proxy's answers, while its sandpit server restarts, from passing for AWS's for good.
const recheckAfter = 30 * time.Second

// routesFound is what is known of an endpoint's routes.
type routesFound struct {
	awsOnly bool
	// until is when to ask again, or zero for never.
	until time.Time
}

// NewAWS is [New] for AWS, and takes even an endpoint that the SDK's settings name for AWS. It calls only what AWS offers.
func NewAWS(settings aws.Config) (*Client, error) {
	c, err := New(settings, "")
	if err == nil {
		c.routes.Store(&routesFound{awsOnly: true})
	}
	return c, err
}

// IsAWS reports whether the client is aimed at AWS, where some of sandpit's own calls fail with [ErrUnsupported].
// An endpoint that the SDK's settings name counts once it has been found to have none of sandpit's routes.
func (c *Client) IsAWS() bool {
	if known := c.routes.Load(); known != nil {
		return known.awsOnly
	}
	server, err := url.Parse(aws.ToString(c.api.Options().BaseEndpoint))
	return err != nil || server.Host == "" ||
		slices.ContainsFunc(awsDomains, func(domain string) bool { return strings.HasSuffix(server.Hostname(), domain) })
}

// onAWS is IsAWS that finds out, if only the SDK's settings name the endpoint. That may be a sandpit server, or a proxy of AWS.
func (c *Client) onAWS(ctx context.Context) bool {
	known := c.routes.Load()
	if known == nil && (c.IsAWS() || c.onServer) || known != nil && (known.until.IsZero() || time.Now().Before(known.until)) {
		return c.IsAWS()
	}
	own, status := c.ownRoutes(), 0
	direct := own.HTTP
	own.HTTP = smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
		response, err := direct.Do(request)
		if err == nil {
			status = response.StatusCode
		}
		return response, err
	})
	err := own.Call(ctx, http.MethodGet, "/microvms/microvm-00000000-0000-0000-0000-000000000000/commands", caller.Payload{}, nil)
	switch refused, _ := errors.AsType[*caller.Refusal](err); {
	case refused != nil && strings.HasPrefix(refused.Message, "MicroVM not found"): // as every release of sandpit says
		c.routes.Store(&routesFound{})
	case refused != nil && (refused.Code == "UnrecognizedClientException" || refused.Code == "InvalidSignatureException"):
	case status == http.StatusNotFound, status == http.StatusForbidden, status == http.StatusNotImplemented:
		c.routes.Store(&routesFound{awsOnly: true, until: time.Now().Add(recheckAfter)})
	}
	return c.IsAWS()
}

// Close closes the client's connections. On AWS it ends the calls in progress, and sees that the commands which are
// not detached are killed. Without it they get 10 minutes, as after a lost connection. The client can be used again.
func (c *Client) Close() error {
	c.sessions.Close()
	c.http.CloseIdleConnections()
	return nil
}

// logging returns nil for a sandpit server, which follows the image.
func (c *Client) logging(ctx context.Context, launch Launch) (types.Logging, error) {
	switch {
	case c.onServer && !c.IsAWS():
		return nil, nil
	case launch.withoutRole && launch.Role == "": // it is the role that writes logs
		return nil, nil
	case launch.NoLogs:
		return &types.LoggingMemberDisabled{}, nil
	case launch.LogGroup != "":
		return &types.LoggingMemberCloudWatch{Value: types.CloudWatchLogging{LogGroup: &launch.LogGroup}}, nil
	case c.onAWS(ctx):
		logging, err := imagelogs.Of(ctx, c.api, launch.Image, launch.Version)
		return logging, markSDKError(err)
	}
	return nil, nil
}
