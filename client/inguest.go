package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/remote"
)

// callInside is [Client.call] for a route that runs a command or moves files, which AWS lacks: see package remote.
func (vm *MicroVM) callInside(ctx context.Context, method, route string, input, output any) error {
	payload, err := jsonOrNothing(input)
	if err != nil {
		return err
	}
	return vm.sendInside(ctx, method, route, payload, output)
}

// sendInside is callInside for a request with any body.
func (vm *MicroVM) sendInside(ctx context.Context, method, route string, payload caller.Payload, output any) error {
	if !vm.client.onAWS(ctx) {
		return vm.client.send(ctx, method, vm.path(route), payload, output)
	}
	response, err := vm.streamInside(ctx, method, route, payload)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if output == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(output)
}

// streamInside is sendInside for a reply with any body, which must be closed.
func (vm *MicroVM) streamInside(ctx context.Context, method, route string, payload caller.Payload) (*http.Response, error) {
	if !vm.client.onAWS(ctx) {
		response, err := vm.client.ownRoutes().Send(ctx, method, vm.path(route), payload)
		return response, withSentinel(err)
	}
	request, err := http.NewRequestWithContext(ctx, method, route, payload.Body)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, payload.Header)
	response, err := vm.throughShell().Do(request)
	return response, withSentinel(err)
}

// brokenOff explains a reply that has ended early. The format has a %w, for a connection that was lost.
func brokenOff(ctx context.Context, format string, err error) error {
	if late, ok := errors.AsType[*remote.LateError](err); ok {
		return cmp.Or(context.Cause(ctx), withSentinel(late.Err))
	}
	return cmp.Or(context.Cause(ctx), fmt.Errorf(format, err))
}
