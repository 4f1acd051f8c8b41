package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const region = "us-east-1"

// rig is a Service over a real engine and catalog, with fake guests and the images "app" and "other".
type rig struct {
	*Service
	t      *testing.T
	log    *strings.Builder
	engine *engine.Engine
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		images, e := catalogtest.Open(t, region, "app", "other")
		log := &strings.Builder{}
		test(&rig{New(Options{
			Backend: Local(e), Catalog: images, Tokens: token.NewIssuer(), Log: slog.New(slog.NewTextHandler(log, nil)), MaxLifetime: 72 * time.Hour,
			Keys:        testkit.Must(auth.OpenKeys(state.Home(t.TempDir())))(t),
			CheckEgress: func(image, own rules.Rules) error { _, err := image.Narrow(own); return err },
		}), t, log, e})
	})
}

// callBy is a call with a key that is limited to these images, if there are any.
func callBy(name string, images ...string) *Call {
	return &Call{Caller: auth.Caller{Key: auth.Key{Name: name, ID: name + "-id", Images: images}}, From: "192.0.2.1:1", Region: region}
}

func (r *rig) running(image string, idempotency Idempotency) *engine.Handle {
	r.t.Helper()
	vm := testkit.Must(r.Launch(r.t.Context(), callBy("admin"), LaunchRequest{Image: arn.Image(region, image), Idempotency: idempotency}))(r.t)
	time.Sleep(time.Second)
	return vm
}

// operations are all that act on one MicroVM, and keep an audit.
func (r *rig) operations(ctx context.Context, id string) map[string]func(*Call) error {
	errorOf := func(_ any, err error) error { return err }
	return map[string]func(*Call) error{
		OpSuspend:    func(c *Call) error { return r.Suspend(ctx, c, id) },
		OpResume:     func(c *Call) error { return r.Resume(ctx, c, id) },
		OpTerminate:  func(c *Call) error { return r.Terminate(ctx, c, id) },
		OpExtend:     func(c *Call) error { return errorOf(r.Extend(ctx, c, id, time.Hour)) },
		OpFork:       func(c *Call) error { return errorOf(r.Fork(ctx, c, id, ForkRequest{Count: 1})) },
		OpSave:       func(c *Call) error { return errorOf(r.Save(ctx, c, id, "other")) },
		OpToken:      func(c *Call) error { return errorOf(r.IssueToken(ctx, c, id, 1, nil)) },
		OpShellToken: func(c *Call) error { return errorOf(r.IssueShellToken(ctx, c, id, 1)) },
	}
}

func TestAMicroVMOfAnotherImageOrRegionIsNotFoundAndTheTryIsAudited(t *testing.T) {
	run(t, func(r *rig) {
		vm := r.running("app", Idempotency{})
		elsewhere := callBy("admin")
		elsewhere.Region = "eu-west-1"
		for _, outsider := range []Call{*callBy("tenant", "other"), *elsewhere} {
			for name, operation := range r.operations(r.t.Context(), vm.ID) {
				r.log.Reset()
				call := outsider
				if err := operation(&call); !fault.NotFound.Has(err) {
					r.t.Errorf("%s by %+v: %v", name, outsider, err)
				}
				r.Audit(&call, "repeated") // as the API's gate does
				if lines := strings.Count(r.log.String(), "\n"); lines != 1 {
					r.t.Errorf("%s was audited %d times", name, lines)
				}
				testkit.Contains(r.t, r.log.String(), "key="+call.Caller.Name, "operation="+name, "resource="+vm.ID, "outcome=ResourceNotFoundException")
			}
			if listed := testkit.Must(r.List(&outsider, Filter{}))(r.t); len(listed) > 0 {
				r.t.Errorf("%+v can list it", outsider)
			}
		}
		if state := vm.Status().State; state != engine.Running || len(r.engine.List()) != 1 {
			r.t.Errorf("it is %s, among %d", state, len(r.engine.List()))
		}
	})
}

func TestAKeyThatIsRevokedWhileItsRequestArrivesChangesNothing(t *testing.T) {
	run(t, func(r *rig) {
		vm := r.running("app", Idempotency{})
		ctx, revoke := context.WithCancelCause(r.t.Context())
		revoke(auth.ErrRevoked)
		operations := r.operations(ctx, vm.ID)
		operations[OpLaunch] = func(c *Call) error {
			_, err := r.Launch(ctx, c, LaunchRequest{Image: vm.Version.ARN})
			return err
		}
		for name, operation := range operations {
			r.log.Reset()
			if err := operation(callBy("admin")); !errors.Is(err, auth.ErrRevoked) {
				r.t.Errorf("%s: %v", name, err)
			}
			testkit.Contains(r.t, r.log.String(), "operation="+name, "outcome="+auth.ErrRevoked.Name)
		}
		if state := vm.Status().State; state != engine.Running || len(r.engine.List()) != 1 {
			r.t.Errorf("it is %s, among %d", state, len(r.engine.List()))
		}
	})
}

func TestACallerCannotFillTheLog(t *testing.T) {
	run(t, func(r *rig) {
		call := callBy("tenant", "app")
		call.Region = strings.Repeat("r", 1<<20)
		_, err := r.Launch(r.t.Context(), call, LaunchRequest{Image: arn.Image(call.Region, "app")})
		if !fault.Invalid.Has(err) || len(err.Error())+r.log.Len() > 1000 {
			r.t.Errorf("got %.100v, and %d bytes of log", err, r.log.Len())
		}
	})
}

func TestALimitedKeyCannotLaunchOrSaveAnotherImage(t *testing.T) {
	run(t, func(r *rig) {
		_, launchErr := r.Launch(r.t.Context(), callBy("tenant", "app"), LaunchRequest{Image: arn.Image(region, "other")})
		saveErr := r.operations(r.t.Context(), r.running("app", Idempotency{}).ID)[OpSave](callBy("tenant", "app"))
		if !fault.Denied.Has(launchErr) || !fault.Denied.Has(saveErr) {
			r.t.Errorf("got %v and %v", launchErr, saveErr)
		}
	})
}

func TestALaunchGetsTheDefaults(t *testing.T) {
	run(t, func(r *rig) {
		vm := r.running("app", Idempotency{})
		want := engine.Launch{
			Lifetime: 72 * time.Hour, Region: region, Owner: engine.Owner{ID: "admin-id", Name: "admin"},
			IngressConnectors: []string{arn.ManagedConnector(region, arn.HTTPIngress)}, EgressConnectors: []string{arn.ManagedConnector(region, arn.InternetEgress)},
		}
		if !reflect.DeepEqual(*vm.Launch, want) {
			r.t.Errorf("got %+v, want %+v", vm.Launch, want)
		}
		testkit.Contains(r.t, r.log.String(), "operation=RunMicrovm", "resource="+vm.ID, "outcome=ok")
	})
}

// The dashboard has no model of AWS's to check its input.
func TestALaunchBeyondALimitIsRefused(t *testing.T) {
	run(t, func(r *rig) {
		for want, request := range map[string]LaunchRequest{
			"from 1 to 259200 seconds": {Lifetime: 73 * time.Hour},
			"The lifetime":             {Lifetime: -time.Second},
			"The idle time":            {Idle: &engine.IdlePolicy{MaxIdle: 59 * time.Second}},
			"from 60 to 28800":         {Idle: &engine.IdlePolicy{MaxIdle: 9 * time.Hour}},
			"a version by 2048":        {Version: strings.Repeat("1", 2049)},
			"at most 128 characters":   {Idempotency: ByClientToken(strings.Repeat("t", 129), nil)},
			"role as an ARN":           {ExecutionRoleARN: "agent"},
			"at most 4096 characters":  {Payload: strings.Repeat("é", 4097)},
			"run hook must be enabled": {Payload: "x"},
			"not an ingress":           {IngressConnectors: []string{arn.ManagedConnector(region, arn.InternetEgress)}},
		} {
			request.Image = arn.Image(region, "app")
			if _, err := r.Launch(r.t.Context(), callBy("admin"), request); !fault.Invalid.Has(err) || !strings.Contains(err.Error(), want) {
				r.t.Errorf("got %v, want %q", err, want)
			}
		}
		if launched := r.engine.List(); len(launched) > 0 {
			r.t.Errorf("%d were launched", len(launched))
		}
	})
}

func TestClientTokensOutlastTheServiceAndBelongToOneCaller(t *testing.T) {
	run(t, func(r *rig) {
		once := ByClientToken("once", "input")
		first := r.running("app", once)
		fork := func() []*engine.Handle {
			return testkit.Must(r.Fork(r.t.Context(), callBy("admin"), first.ID, ForkRequest{Count: 3, Idempotency: once}))(r.t)
		}
		children := fork()
		// Both are a stored format.
		if digest := fmt.Sprintf("%x", sha256.Sum256([]byte(`"input"`))); first.ClientToken != "admin-id us-east-1 RunMicrovm once" || first.RequestDigest != digest {
			r.t.Errorf("the record has %q and %q", first.ClientToken, first.RequestDigest)
		}

		r.Backend = Local(r.engine) // which remembers nothing
		r.Service = New(r.Options)
		if r.running("app", once).ID != first.ID || !slices.EqualFunc(fork(), children, func(a, b *engine.Handle) bool { return a.ID == b.ID }) {
			r.t.Error("a repeated call made new MicroVMs")
		}
		request := LaunchRequest{Image: arn.Image(region, "app"), Idempotency: ByClientToken("once", "other input")}
		if _, err := r.Launch(r.t.Context(), callBy("admin"), request); !errors.Is(err, ErrTokenReused) {
			r.t.Errorf("the token with other input gave %v", err)
		}
		request.Idempotency = once
		if testkit.Must(r.Launch(r.t.Context(), callBy("colleague"), request))(r.t).ID == first.ID {
			r.t.Error("another caller was given the first one's MicroVM")
		}
	})
}
