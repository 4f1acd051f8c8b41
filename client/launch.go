package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

// awsLifetime is the longest that AWS keeps a MicroVM.
const awsLifetime = 8 * time.Hour

// Launch says what to launch. It needs a Sandbox or an Image.
type Launch struct {
	// Sandbox is its name in serverless.yml.
	Sandbox string
	// Service and Stage locate the sandbox. A client for dev ignores them. Stage is "dev" by default.
	Service, Stage string
	// Stack is for a service on AWS that sets provider.stackName.
	Stack string

	// Image is an ARN or, except on AWS, a name.
	Image string
	// Version is the latest active one by default.
	Version string

	// Payload goes to the run hook.
	Payload string
	// Idle suspends the MicroVM after this long without traffic, and must be at least a minute. The next request resumes it.
	Idle time.Duration
	// MaxDuration sets its deadline, which ends it even while suspended. By default it is the longest allowed: 8 hours, on AWS.
	MaxDuration time.Duration
	// Shell allows [MicroVM.Shell]. On AWS, commands and files need it too.
	Shell bool
	// Role and EgressConnectors are ARNs. On AWS, they default to those that were deployed with the Sandbox.
	Role             string
	EgressConnectors []string
	// LogGroup is where its output goes on AWS, and NoLogs drops that. With neither, the launch reads the image's choice,
	// which takes lambda:GetMicrovmImage and lambda:GetMicrovmImageVersion. If those are denied, AWS uses its default group.
	LogGroup string
	NoLogs   bool

	// AWS has none of the rest, and a launch there that sets any fails with [ErrUnsupported].

	// Name is unique among the key's live MicroVMs. It works wherever an id does.
	Name string
	// Labels are for [Client.Search].
	Labels map[string]string
	// Env holds KEY=value pairs, for commands, shells and the run hook. No reply has them.
	Env []string
	// Egress narrows what the image may reach.
	Egress *Egress
	// SuspendAtDeadline suspends it then, instead of ending it. A Name with no MaxDuration implies that.
	SuspendAtDeadline bool
	// KeepAfterExit keeps its files readable for this long after its app exits.
	KeepAfterExit time.Duration

	// These are for a job on AWS. withoutRole leaves out the deployed Role, and lease ends it after that long without traffic.
	withoutRole bool
	lease       time.Duration
}

// Launch starts a MicroVM and waits until it runs. If that fails, or ctx ends first, the MicroVM is terminated. After Launch
// has returned, ctx does not affect the MicroVM.
func (c *Client) Launch(ctx context.Context, launch Launch) (*MicroVM, error) {
	vm, _, err := c.launch(ctx, launch, false)
	if err != nil {
		return nil, err
	}
	if err := awaitRunning(ctx, vm); err != nil {
		return nil, err
	}
	return vm, nil
}

// launch does not wait.
func (c *Client) launch(ctx context.Context, launch Launch, reuse bool) (vm *MicroVM, launched bool, err error) {
	name, beyondAWS := launch.Image, reuse || launch.isBeyondAWS()
	if beyondAWS && c.onAWS(ctx) {
		return nil, false, errLaunchBeyondAWS
	}
	if err := cmp.Or(c.findImage(ctx, &launch), ctx.Err()); err != nil {
		return nil, false, err
	}
	input := launch.input(c.settings.Region)
	if input.Logging, err = c.logging(ctx, launch); err != nil {
		return nil, false, err
	}
	// A cancelled call could still launch a MicroVM that nothing would terminate.
	uncancelled, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	launched = true
	if beyondAWS {
		vm, launched, err = c.launchWorkspace(uncancelled, launch, reuse)
	} else {
		vm, err = c.Run(uncancelled, input)
	}
	if err != nil {
		return nil, false, err
	}
	// dev takes any name for its only sandbox.
	if launched && c.isDev && name != "" && !strings.HasPrefix(name, "arn:") && name != arn.ImageName(vm.ImageARN) {
		return nil, false, closeAll([]*MicroVM{vm}, fmt.Errorf("this `sandpit dev` has no image named %q; give a sandbox's name as Sandbox", name))
	}
	return vm, launched, nil
}

// awaitRunning waits until all the MicroVMs run. If one fails, it terminates them all.
func awaitRunning(ctx context.Context, microVMs ...*MicroVM) (err error) {
	for _, vm := range microVMs {
		if err = vm.Await(ctx, Running); err != nil {
			return closeAll(microVMs, err)
		}
	}
	return nil
}

func closeAll(microVMs []*MicroVM, cause error) error {
	for _, vm := range microVMs {
		if err := vm.Close(); err != nil {
			cause = errors.Join(cause, fmt.Errorf("%s could not be terminated: %w", vm.ID, err))
		}
	}
	return cause
}

// findImage sets Image to what the API takes.
func (c *Client) findImage(ctx context.Context, launch *Launch) error {
	switch {
	case (launch.Sandbox == "") == (launch.Image == ""):
		return errors.New("a launch needs a Sandbox or an Image, and not both")
	case strings.HasPrefix(launch.Image, "arn:"):
	case c.isDev:
		launch.Image = cmp.Or(launch.Image, launch.Sandbox)
	case launch.Sandbox != "":
		return c.findSandbox(ctx, launch)
	case c.onAWS(ctx):
		return fmt.Errorf("AWS takes only an image's whole ARN, and not %q", launch.Image)
	default:
		launch.Image = arn.Image(c.settings.Region, launch.Image)
	}
	return nil
}

func (l Launch) input(region string) *lambdamicrovms.RunMicrovmInput {
	seconds := func(d time.Duration) *int32 { return aws.Int32(int32(min(d.Seconds(), math.MaxInt32))) }
	optional := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	input := &lambdamicrovms.RunMicrovmInput{
		ImageIdentifier: &l.Image, ImageVersion: optional(l.Version), RunHookPayload: optional(l.Payload),
		ExecutionRoleArn: optional(l.Role), EgressNetworkConnectors: l.EgressConnectors,
	}
	if l.MaxDuration != 0 {
		input.MaximumDurationInSeconds = seconds(l.MaxDuration)
	}
	image, isARN := arn.Parse(l.Image)
	if l.Idle != 0 {
		suspended := cmp.Or(l.MaxDuration, awsLifetime)
		if l.MaxDuration == 0 && (!isARN || image.Account == arn.LocalAccount) {
			suspended = math.MaxInt64 // the server's own limit, which may be longer than AWS's
		}
		input.IdlePolicy = &types.IdlePolicy{MaxIdleDurationSeconds: seconds(l.Idle), SuspendedDurationSeconds: seconds(suspended), AutoResumeEnabled: aws.Bool(true)}
	}
	if l.lease != 0 {
		input.IdlePolicy = &types.IdlePolicy{MaxIdleDurationSeconds: seconds(l.lease), SuspendedDurationSeconds: aws.Int32(0), AutoResumeEnabled: aws.Bool(false)}
	}
	if l.Shell {
		region = cmp.Or(image.Region, region)
		input.IngressNetworkConnectors = []string{arn.ManagedConnector(region, arn.HTTPIngress), arn.ManagedConnector(region, arn.ShellIngress)}
	}
	return input
}
