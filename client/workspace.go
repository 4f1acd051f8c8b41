package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/egress/rules"
)

var errLaunchBeyondAWS = sentinelError{errors.New("AWS cannot give a launch a name, labels, variables or egress rules, suspend it at its deadline, " +
	"or keep it after its app exits: only `sandpit dev` and `sandpit serve` can"), ErrUnsupported}

// Egress is a launch's own network rules. They may close what the image allows, and never open more.
type Egress struct {
	// Allow, unless it is empty, closes all but these host names and CIDRs. A name may begin with "*.".
	Allow []string
	// None closes all but the hosts of Secrets.
	None    bool
	Secrets []Secret
}

// Secret is a header that is set on each request to a host, outside the MicroVM, which never sees its value.
type Secret struct {
	Host, Header, Value string
}

func (l Launch) isBeyondAWS() bool {
	return l.Name != "" || len(l.Labels) > 0 || len(l.Env) > 0 || l.Egress != nil || l.SuspendAtDeadline || l.KeepAfterExit != 0
}

// wholeSeconds rounds up, so that a short time does not become none.
func wholeSeconds(d time.Duration) int32 {
	return int32(max(min(math.Ceil(d.Seconds()), math.MaxInt32), math.MinInt32))
}

func (l Launch) ownInput() (wire.Launch, error) {
	input := wire.Launch{
		Image: l.Image, Version: l.Version, Name: l.Name, Labels: l.Labels, Env: map[string]string{}, Payload: l.Payload,
		MaximumSeconds: wholeSeconds(l.MaxDuration), SuspendAtDeadline: l.SuspendAtDeadline, KeepAfterExitSeconds: wholeSeconds(l.KeepAfterExit),
		IdleSeconds: wholeSeconds(l.Idle), Shell: l.Shell, ExecutionRoleARN: l.Role, EgressConnectors: l.EgressConnectors,
	}
	for i, pair := range l.Env {
		name, value, found := strings.Cut(pair, "=")
		if !found || !utf8.ValidString(pair) { // JSON would silently change other bytes
			return input, fmt.Errorf("variable %d of the launch is not KEY=value, in UTF-8", i+1)
		}
		input.Env[name] = value
	}
	if l.Egress == nil {
		return input, nil
	}
	if l.Egress.None && len(l.Egress.Allow) > 0 {
		return input, errors.New("a launch's Egress has both None and Allow; give one")
	}
	if l.Egress.None || len(l.Egress.Allow) > 0 {
		input.Egress.Allow = append([]string{}, l.Egress.Allow...)
	}
	for _, secret := range l.Egress.Secrets {
		input.Egress.Secrets = append(input.Egress.Secrets, rules.Secret(secret))
	}
	return input, nil
}

func (c *Client) launchWorkspace(ctx context.Context, launch Launch, reuse bool) (_ *MicroVM, launched bool, err error) {
	input, err := launch.ownInput()
	if err != nil {
		return nil, false, err
	}
	input.Reuse = reuse
	var output wire.Launched
	if err := c.call(ctx, http.MethodPost, "/microvms", input, &output); err != nil {
		return nil, false, err
	}
	return c.microVM(output.ID, output.ImageARN, output.Endpoint), output.Launched, nil
}

// FindOrLaunch returns the key's live MicroVM that has the launch's Name, or launches it if there is none. Of calls that race,
// one launches and all get that MicroVM. One that exists keeps its own image and settings, and is resumed if it is suspended.
// It waits until the MicroVM runs. Unlike Launch it never terminates it, since another caller may have it too.
func (c *Client) FindOrLaunch(ctx context.Context, launch Launch) (_ *MicroVM, launched bool, err error) {
	vm, launched, err := c.launch(ctx, launch, true)
	if err == nil && !launched {
		err = vm.Resume(ctx)
	}
	if errors.Is(err, ErrTerminated) { // it ended between the two calls
		vm, launched, err = c.launch(ctx, launch, true)
	}
	if err != nil {
		return nil, false, err
	}
	state, err := vm.AwaitAny(ctx, Running, Suspended)
	if err == nil && state == Suspended {
		found, _ := vm.Describe(ctx) // only for its reason
		err = sentinelError{errors.New(strings.TrimSpace(vm.ID + " is suspended again. " + found.Reason)), ErrNotRunning}
	}
	if err != nil {
		return nil, false, err
	}
	return vm, launched, nil
}

func (c *Client) findNamed(ctx context.Context, name string) (*MicroVM, error) {
	var found wire.MicroVM
	err := c.call(ctx, http.MethodGet, "/microvms/"+url.PathEscape(name), nil, &found)
	if errors.Is(err, errors.ErrUnsupported) { // an older server has no names
		err = sentinelError{fmt.Errorf("MicroVM not found: %s", name), ErrNotFound}
	}
	if err != nil {
		return nil, err
	}
	return c.microVM(found.ID, found.ImageARN, found.Endpoint), nil
}

// Description is what a sandpit server knows of a MicroVM, apart from its launch's variables and egress rules.
type Description struct {
	ID     string            `json:"microvmId"`
	Name   string            `json:"name,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Owner is the name of the key that made it, and Parent the id of the MicroVM that it was forked from.
	Owner        string             `json:"owner,omitempty"`
	Parent       string             `json:"parent,omitempty"`
	State        types.MicrovmState `json:"state"`
	Reason       string             `json:"stateReason,omitempty"`
	ImageARN     string             `json:"imageArn"`
	ImageVersion string             `json:"imageVersion"`
	StartedAt    time.Time          `json:"startedAt"`
	// Deadline is when it is terminated or, with SuspendAtDeadline, suspended.
	Deadline          time.Time `json:"deadline,omitzero"`
	SuspendAtDeadline bool      `json:"suspendAtDeadline,omitempty"`
	// ExpiresAt is when a suspended one ends unless it is resumed. It is zero if only its deadline ends it.
	ExpiresAt    time.Time `json:"expiresAt,omitzero"`
	TerminatedAt time.Time `json:"terminatedAt,omitzero"`
	// AppExitCode is set while it is kept after its app has exited: see [Launch.KeepAfterExit].
	AppExitCode *int `json:"appExitCode,omitempty"`
}

// Describe asks for the MicroVM's present description.
func (vm *MicroVM) Describe(ctx context.Context) (found Description, err error) {
	err = vm.client.call(ctx, http.MethodGet, vm.path(""), nil, &found)
	return found, err
}

// Extend moves the deadline to that long from now, which may be sooner than it was.
func (vm *MicroVM) Extend(ctx context.Context, d time.Duration) (found Description, err error) {
	err = vm.client.call(ctx, http.MethodPost, vm.path("/deadline"), wire.Deadline{Seconds: wholeSeconds(d)}, &found)
	return found, err
}

// Search says which MicroVMs are wanted. The zero value is all that have not terminated.
type Search struct {
	// Labels must all be there, with these values.
	Labels map[string]string
	// Image is an ARN or a name.
	Image string
	// All includes those that have terminated.
	All bool
}

// Search returns the MicroVMs that match and that the key may use, newest first.
func (c *Client) Search(ctx context.Context, search Search) ([]Description, error) {
	query := url.Values{}
	for key, value := range search.Labels {
		query.Add("label", key+"="+value)
	}
	if search.Image != "" {
		query.Set("image", search.Image)
	}
	if search.All {
		query.Set("all", "true")
	}
	var found []Description
	for {
		var page struct {
			MicroVMs  []Description `json:"microvms"`
			NextToken string        `json:"nextToken"`
		}
		if err := c.call(ctx, http.MethodGet, "/microvms?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		found = append(found, page.MicroVMs...)
		if page.NextToken == "" {
			return found, nil
		}
		query.Set("nextToken", page.NextToken)
	}
}
