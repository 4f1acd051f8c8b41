package client

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
)

// The errors of the calls that sandpit adds to AWS's API. Match them with [errors.Is].
var (
	// ErrUnsupported is a call that AWS cannot serve, such as a fork. Nothing is sent.
	ErrUnsupported = errors.New("AWS has no such call: only `sandpit dev` and `sandpit serve` do")
	// ErrNoShell is a MicroVM that gives no shell, which commands and files need on AWS.
	ErrNoShell = errors.New("the MicroVM gives no shell")
	// ErrNotFound is an id that no MicroVM has.
	ErrNotFound = errors.New("no such MicroVM")
	// ErrNoName is a name that none of the key's live MicroVMs has.
	ErrNoName = errors.New("no MicroVM has that name")
	// ErrNameTaken is a name that one of them has already.
	ErrNameTaken = errors.New("the name is taken")
	// ErrQuota is a call that would make the key hold more than it may.
	ErrQuota = errors.New("a quota has been reached")
	// ErrThrottled is a call past a rate, such as a key's launches a minute. It can be made again later.
	ErrThrottled = errors.New("too many calls")
	// ErrNotRunning is a MicroVM that is suspended, and has no auto-resume.
	ErrNotRunning = errors.New("the MicroVM is not running")
	// ErrTerminated is a MicroVM that has ended, before the call or during it.
	ErrTerminated = errors.New("the MicroVM has terminated")
	// ErrNoProgram is a command whose program the MicroVM does not have.
	ErrNoProgram = errors.New("no such program in the MicroVM")
	// ErrNoPath is a path that the MicroVM does not have. Such an error matches [fs.ErrNotExist] too.
	ErrNoPath = errors.New("no such path in the MicroVM")
	// ErrNoCommand is an id that no command has, or has any more.
	ErrNoCommand = errors.New("no such command in the MicroVM")
	// ErrInterrupted is a transfer of files that a suspend or a fork has cut. It can be made again.
	ErrInterrupted = errors.New("the transfer was interrupted")
	// ErrOldInit is a call or an option that the MicroVM lacks, since an earlier sandpit built its image.
	ErrOldInit = errors.New("the MicroVM's init is too old for this call")
)

const (
	overQuota = "ServiceQuotaExceededException"
	throttled = "ThrottlingException"
	// unknownRoute is how an older server answers a call that it lacks.
	unknownRoute = "UnknownOperationException"
)

var sentinels = map[string][]error{
	"ResourceNotFoundException": {ErrNotFound},
	overQuota:                   {ErrQuota},
	throttled:                   {ErrThrottled},
	unknownRoute:                {errors.ErrUnsupported},
	wire.UnknownName:            {ErrNoName, ErrNotFound},
	wire.NameTaken:              {ErrNameTaken},
	wire.NotRunning:             {ErrNotRunning},
	wire.Terminated:             {ErrTerminated},
	wire.ProgramNotFound:        {ErrNoProgram},
	wire.PathNotFound:           {ErrNoPath, fs.ErrNotExist},
	wire.CommandNotFound:        {ErrNoCommand},
	wire.Interrupted:            {ErrInterrupted},
	wire.OldInit:                {ErrOldInit},
	wire.NoSnapshots:            {ErrNoSnapshots},
	wire.PortClosed:             {ErrPortClosed},
	wire.PreviewNotFound:        {ErrNoPreview},
}

// refusal is a server's error that also matches the sentinel for its code.
type refusal struct{ *caller.Refusal }

func (r refusal) Is(target error) bool { return slices.Contains(sentinels[r.Code], target) }
func (r refusal) Unwrap() error        { return r.Refusal }

func withSentinel(err error) error {
	if refused, ok := errors.AsType[*caller.Refusal](err); ok {
		return refusal{refused}
	}
	return err
}

// ownRoutes must not be used for AWS.
func (c *Client) ownRoutes() caller.Caller {
	options := c.api.Options()
	return caller.Caller{URL: strings.TrimRight(*options.BaseEndpoint, "/"), Region: options.Region, Credentials: options.Credentials, HTTP: options.HTTPClient}
}

// call sends and receives JSON, at a path below /sandpit/v1. Input and output may be nil.
func (c *Client) call(ctx context.Context, method, path string, input, output any) error {
	payload, err := jsonOrNothing(input)
	if err != nil {
		return err
	}
	return c.send(ctx, method, path, payload, output)
}

func jsonOrNothing(input any) (caller.Payload, error) {
	if input == nil {
		return caller.Payload{}, nil
	}
	return caller.JSON(input)
}

// send is call for a request with any body.
func (c *Client) send(ctx context.Context, method, path string, payload caller.Payload, output any) error {
	if c.IsAWS() && c.onAWS(ctx) { // the second may ask again
		return ErrUnsupported
	}
	err := c.ownRoutes().Call(ctx, method, path, payload, output)
	if err == nil && c.routes.Load() == nil {
		c.routes.Store(&routesFound{})
	}
	if refused, ok := errors.AsType[*caller.Refusal](err); err != nil && (!ok || refused.Code == unknownRoute) && c.onAWS(ctx) {
		return ErrUnsupported
	}
	return withSentinel(err)
}

// path returns the path of one of the MicroVM's routes, such as "/exec".
func (vm *MicroVM) path(route string) string { return "/microvms/" + url.PathEscape(vm.ID) + route }
