//go:build linux

package e2e

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/smithy-go/middleware"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

var onAFleet = fleet.Suite{
	Quick: []string{"TestRefusalsInAWSWords", "TestProtocols"},
	Slow: []string{
		"TestCommandsAgainstAWS",
		"TestOtherClients",
		"TestFailedBuilds",
		"TestLifeOfAnImage",
		"TestMicroVMCommands/serve",
		"TestShell",
		"TestServeRoutesByHost",
		"TestTheDashboardsAddressWorksForEveryConnection",
		// These start dev otherwise.
		"TestAPIRefusals", "TestManyLaunchesAndTheirList", "TestEndpointChecksTokens", "TestAppExitEndsTheMicroVM", "TestRandomConcurrentCalls",
	},
	LeftOut: map[string]string{
		"TestRecordsOutlastTheServer":     "it edits serve's records.db",
		"TestServeRefusesToStartUnsafely": "it is about serve's own address and lock",
	},
}

// fleetAsDev deploys the sandbox named app, which its SDK launches for the image "local", as dev does.
func (p *project) fleetAsDev(args ...string) *server {
	p.write("serverless.yml", "service: shop\nprovider: { name: aws }\n"+string(testkit.Must(os.ReadFile(filepath.Join(p.Dir, "serverless.yml")))(p.t)))
	s := p.connect(p.start(append([]string{"serve", "--listen", "127.0.0.1:0", "--no-auth", "--domain", "vm.test", "--terminate-on-stop"}, args...)...))
	p.succeed("deploy", "--endpoint", s.endpoint)
	rename := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
		if run, ok := in.Parameters.(*sdk.RunMicrovmInput); ok && *run.ImageIdentifier == "local" {
			run.ImageIdentifier = new(imageARNs + "shop-app-dev")
		}
		return next.HandleInitialize(ctx, in)
	}
	s.api = sdk.New(s.api.Options(), sdk.WithAPIOptions(func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("local", rename), middleware.Before)
	}))
	return s
}

var endpointAddresses = map[string]string{}

// resolve lets any client of this process reach an endpoint, at the ":PORT" that it returns.
func (s *server) resolve(host string) (port string) {
	endpointAddresses[host] = "127.0.0.1"
	testkit.ServeNames(s.t, maps.Clone(endpointAddresses))
	return s.endpoint[strings.LastIndex(s.endpoint, ":"):]
}
