package control

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// These are RunMicrovm's limits.
const (
	maxPayloadChars = 4096
	maxImageChars   = 256
	maxTextChars    = 2048
	minIdle         = time.Minute
	// maxKeepAfterExit is our own.
	maxKeepAfterExit = 24 * time.Hour
)

var rolePattern = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role[\w+=,.@/-]+$`)

var errPayloadWithoutHook = fault.Invalid.Errorf("The run hook must be enabled in the MicroVM image to pass the run hook payload")

// LaunchRequest asks for one MicroVM. Only Image is required.
type LaunchRequest struct {
	// Image is an ARN or, under dev, a name. Version is empty for its latest.
	Image, Version string
	// Payload goes to the run hook.
	Payload          string
	ExecutionRoleARN string
	// Idle is nil for a MicroVM that is never suspended for idleness.
	Idle *engine.IdlePolicy
	// Lifetime is by default the longest that the server allows.
	Lifetime time.Duration
	// By default it takes HTTP, and can reach the internet.
	IngressConnectors, EgressConnectors []string
	KMSKey                              string
	LogsDisabled                        bool
	Idempotency                         Idempotency

	// The rest is beyond AWS.

	// Name must not be that of another live MicroVM of the caller's.
	Name    string
	Labels  map[string]string
	Private engine.Private
	// SuspendAtDeadline is implied by a Name with no Lifetime, so that a workspace is not lost to a limit that nobody chose.
	SuspendAtDeadline bool
	KeepAfterExit     time.Duration
	// Renewal, unless it is zero, has the deadline count only while the MicroVM runs, and is the time that a resume gives it.
	Renewal time.Duration
	// AutoResume lets traffic resume it, with no idle policy.
	AutoResume bool
	// Metadata is any text. What has the form of a label becomes one, in place of Labels.
	Metadata map[string]string
	Ports    engine.Ports
}

// Launch returns a new MicroVM once it is recorded, which is before it runs.
func (s *Service) Launch(ctx context.Context, call *Call, request LaunchRequest) (*engine.Handle, error) {
	vm, _, err := s.findOrLaunch(ctx, call, request, false)
	return vm, err
}

// FindOrLaunch returns the caller's live MicroVM of the request's name, as it is, and launches it only if there is none.
// Of calls that race, one launches and all get that MicroVM.
func (s *Service) FindOrLaunch(ctx context.Context, call *Call, request LaunchRequest) (_ *engine.Handle, launched bool, err error) {
	return s.findOrLaunch(ctx, call, request, true)
}

func (s *Service) findOrLaunch(ctx context.Context, call *Call, request LaunchRequest, reuse bool) (_ *engine.Handle, launched bool, err error) {
	call.Operation, call.Resource = OpLaunch, request.Image
	defer s.audit(ctx, call, &err)
	if auth.IsRevoked(ctx) {
		return nil, false, auth.ErrRevoked
	}
	if reuse && request.Name == "" {
		return nil, false, fault.Invalid.Errorf("Only a MicroVM with a name can be reused. Give a name.")
	}
	made, err := s.makeOnce(call, request.Idempotency, func() ([]*engine.Handle, error) {
		if err := s.checkLimits(request); err != nil {
			return nil, err
		}
		holder, release, err := s.claimName(call, request.Name)
		if err != nil {
			return nil, err
		}
		defer release()
		switch {
		case holder == nil:
			launched = true
			vm, err := s.launch(call, request)
			return []*engine.Handle{vm}, err
		case reuse && call.sees(holder):
			return []*engine.Handle{holder}, checkReusable(holder, request)
		default:
			return nil, errNameTaken(holder)
		}
	})
	if err != nil {
		return nil, false, err
	}
	call.Resource = made[0].ID
	return made[0], launched, nil
}

// launch holds no lock that others share, so a slow disk delays only the calls that write to it.
func (s *Service) launch(call *Call, request LaunchRequest) (vm *engine.Handle, err error) {
	imageARN, err := s.ImageARN(call, request.Image)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkIngressConnectors(request.IngressConnectors), s.CheckEgressConnectors(call, request.EgressConnectors)); err != nil {
		return nil, err
	}
	version, release, err := s.Catalog.Acquire(imageARN, request.Version)
	if err != nil {
		return nil, err
	}
	defer release() // by then the MicroVM itself keeps the version
	if request.Payload != "" && !version.Hooks.Enabled(engine.HookRun) {
		return nil, errPayloadWithoutHook
	}
	if err := s.checkEgress(&version.Image, request.Private); err != nil {
		return nil, err
	}
	launch := s.withDefaults(call, request)
	if err := s.Catalog.SealLaunch(&launch); err != nil {
		return nil, err
	}
	err = s.withinQuota(call.Caller.ID, call.Caller.Quota, Usage{MicroVMs: 1, MemoryMiB: version.Size().MemoryMiB}, func() (err error) {
		vm, err = s.Backend.Launch(version, launch)
		return err
	})
	return vm, err
}

// checkLimits repeats those of AWS's model, for the protocols that have none.
func (s *Service) checkLimits(request LaunchRequest) error {
	switch role, idle := request.ExecutionRoleARN, request.Idle; {
	case utf8.RuneCountInString(request.Image) > maxImageChars || utf8.RuneCountInString(request.Version) > maxTextChars:
		return fault.Invalid.Errorf("An image may be named by at most %d characters, and a version by %d.", maxImageChars, maxTextChars)
	case idle != nil && (idle.MaxIdle < minIdle || idle.MaxIdle > engine.MaxLifetime):
		return fault.Invalid.Errorf("The idle time must be from %.0f to %.0f seconds.", minIdle.Seconds(), engine.MaxLifetime.Seconds())
	case role != "" && (len(role) > maxTextChars || !rolePattern.MatchString(role)):
		return fault.Invalid.Errorf("Give the execution role as an ARN, such as arn:aws:iam::123456789012:role/agent.")
	case request.KeepAfterExit < 0 || request.KeepAfterExit > maxKeepAfterExit:
		return fault.Invalid.Errorf("The time to keep it after its app exits must be from 0 to %.0f seconds.", maxKeepAfterExit.Seconds())
	}
	return cmp.Or(s.checkLifetime(request.Lifetime), checkPayload(request.Payload),
		checkName(request.Name), checkLabels(request.Labels), checkMetadata(request.Metadata), checkVariables(request.Private.Env))
}

func (s *Service) checkLifetime(lifetime time.Duration) error {
	if lifetime < 0 || lifetime > s.MaxLifetime {
		return fault.Invalid.Errorf("The lifetime must be from 1 to %.0f seconds.", s.MaxLifetime.Seconds())
	}
	return nil
}

func checkPayload(payload string) error {
	if utf8.RuneCountInString(payload) > maxPayloadChars {
		return fault.Invalid.Errorf("The run hook payload may have at most %d characters.", maxPayloadChars)
	}
	return nil
}

func (s *Service) withDefaults(call *Call, request LaunchRequest) engine.Launch {
	orManaged := func(connectors []string, name string) []string {
		if len(connectors) == 0 {
			return []string{arn.ManagedConnector(call.Region, name)}
		}
		return connectors
	}
	launch := engine.Launch{
		Payload:           request.Payload,
		Idle:              request.Idle,
		Lifetime:          cmp.Or(request.Lifetime, s.MaxLifetime),
		Region:            strings.Clone(call.Region), // or it would keep the whole header
		ExecutionRoleARN:  request.ExecutionRoleARN,
		IngressConnectors: orManaged(request.IngressConnectors, arn.HTTPIngress),
		EgressConnectors:  orManaged(request.EgressConnectors, arn.InternetEgress),
		KMSKey:            request.KMSKey,
		LogsDisabled:      request.LogsDisabled,
		ClientToken:       request.Idempotency.key(call),
		RequestDigest:     request.Idempotency.digest,
		Name:              request.Name,
		Labels:            request.Labels,
		Owner:             call.owner(),
		Private:           request.Private,
		KeepAfterExit:     request.KeepAfterExit,
		AutoResume:        request.AutoResume,
		Ports:             request.Ports,
	}
	if len(request.Metadata) > 0 {
		launch.Labels, launch.Annotations = splitMetadata(request.Metadata)
	}
	if request.Renewal > 0 {
		launch.Renewal, launch.MaxSuspended = request.Renewal, s.MaxSuspended
	}
	if request.SuspendAtDeadline || request.Name != "" && request.Lifetime == 0 {
		launch.SuspendAtDeadline, launch.MaxSuspended = true, s.MaxSuspended
	}
	return launch
}
