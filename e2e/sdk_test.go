//go:build linux

package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/smithy-go"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// server is a running sandpit, and the SDK aimed at it.
type server struct {
	*harness.Process
	*project
	endpoint string
	api      *sdk.Client
	// endpoints reaches the MicroVMs.
	endpoints *http.Client
}

// dev starts `sandpit dev` on a free port.
func (p *project) dev(args ...string) *server {
	p.t.Helper()
	if fleet.StandsIn() {
		return p.fleetAsDev(args...)
	}
	return p.connect(p.start(append([]string{"dev", "--port", "0"}, args...)...))
}

func (p *project) connect(process *harness.Process) *server {
	p.t.Helper()
	endpoint, err := process.AwaitReady(p.ctx)
	testkit.Check(p.t, err)
	return &server{process, p, endpoint, sdk.New(sdk.Options{
		BaseEndpoint:     &endpoint,
		Region:           "us-east-1",
		Credentials:      credentials.NewStaticCredentialsProvider("test", "test", ""),
		RetryMaxAttempts: 1,
	}), http.DefaultClient}
}

// printed waits until the server has printed text n times.
func (s *server) printed(text string, n int) {
	s.t.Helper()
	testkit.Check(s.t, s.Await(s.ctx, text, n))
}

// microVM is a launched MicroVM. Its App has a token for every port.
type microVM struct {
	testkit.App
	server   *server
	id       *string
	short    string
	launched *sdk.RunMicrovmOutput
}

func (s *server) launch(image string) *microVM {
	s.t.Helper()
	return s.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: &image})
}

func (s *server) launchWith(input *sdk.RunMicrovmInput) *microVM {
	s.t.Helper()
	launched, err := s.api.RunMicrovm(s.ctx, input)
	testkit.Check(s.t, err)
	vm := &microVM{server: s, id: launched.MicrovmId, short: strings.TrimPrefix(*launched.MicrovmId, "microvm-")[:8], launched: launched}
	vm.App = testkit.App{T: s.t, Client: s.endpoints, URL: "http://" + strings.TrimPrefix(*launched.Endpoint, "http://")}
	if s.endpoints == http.DefaultClient && fleet.StandsIn() {
		vm.URL += s.resolve(*launched.Endpoint)
	}
	// One that has ended already gets no token, and needs none.
	if header, err := vm.token(&types.PortSpecificationMemberAllPorts{}); errorCode(err) != "ConflictException" {
		testkit.Check(s.t, err)
		vm.Header = header
	}
	return vm
}

func (vm *microVM) token(ports ...types.PortSpecification) (http.Header, error) {
	issued, err := vm.server.api.CreateMicrovmAuthToken(vm.server.ctx, &sdk.CreateMicrovmAuthTokenInput{
		MicrovmIdentifier: vm.id, ExpirationInMinutes: aws.Int32(5), AllowedPorts: ports,
	})
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	for name, value := range issued.AuthToken {
		header.Set(name, value)
	}
	return header, nil
}

// await returns the MicroVM's description once it is in the state.
func (vm *microVM) await(state types.MicrovmState) (found *sdk.GetMicrovmOutput) {
	vm.T.Helper()
	testkit.Eventually(vm.T, "the MicroVM is "+string(state), func() bool {
		var err error
		found, err = vm.server.api.GetMicrovm(vm.server.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: vm.id})
		testkit.Check(vm.T, err)
		if found.State != state && found.State == types.MicrovmStateTerminated {
			vm.T.Fatalf("it terminated instead of becoming %s: %s", state, aws.ToString(found.StateReason))
		}
		return found.State == state
	})
	return found
}

// endReason waits for the MicroVM to terminate.
func (vm *microVM) endReason() string {
	vm.T.Helper()
	return aws.ToString(vm.await(types.MicrovmStateTerminated).StateReason)
}

func (vm *microVM) suspend() {
	vm.T.Helper()
	_, err := vm.server.api.SuspendMicrovm(vm.server.ctx, &sdk.SuspendMicrovmInput{MicrovmIdentifier: vm.id})
	testkit.Check(vm.T, err)
}

func (vm *microVM) resume() {
	vm.T.Helper()
	_, err := vm.server.api.ResumeMicrovm(vm.server.ctx, &sdk.ResumeMicrovmInput{MicrovmIdentifier: vm.id})
	testkit.Check(vm.T, err)
}

func (vm *microVM) terminate() {
	vm.T.Helper()
	_, err := vm.server.api.TerminateMicrovm(vm.server.ctx, &sdk.TerminateMicrovmInput{MicrovmIdentifier: vm.id})
	testkit.Check(vm.T, err)
}

func errorCode(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// refused checks an API error's type and its whole message.
func refused(t *testing.T, err error, code, message string) {
	t.Helper()
	if refusal, ok := errors.AsType[smithy.APIError](err); !ok || refusal.ErrorCode() != code || refusal.ErrorMessage() != message {
		t.Errorf("got %v\nwant %s: %s", err, code, message)
	}
}
