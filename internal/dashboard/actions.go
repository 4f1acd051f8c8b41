package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/control"
)

// A request terminates at most maxTerminations MicroVMs, and so many at a time.
const maxTerminations, parallelTerminations = 200, 8

// changing serves a suspend, a resume or a termination.
func (d *Dashboard) changing(change func(context.Context, *control.Call, string) error) func(viewer, *http.Request) (any, error) {
	return func(v viewer, r *http.Request) (any, error) {
		call := d.callOn(v, r, r.PathValue("id"))
		return struct{}{}, failureOf(call, change(r.Context(), call, r.PathValue("id")))
	}
}

// acting serves a call of control on the MicroVM that the path names.
func acting[Input any](d *Dashboard, act func(*http.Request, *control.Call, Input) (any, error)) func(viewer, *http.Request) (any, error) {
	return func(v viewer, r *http.Request) (any, error) {
		in, err := decode[Input](r)
		if err != nil {
			return nil, err
		}
		call := d.callOn(v, r, r.PathValue("id"))
		output, err := act(r, call, in)
		return output, failureOf(call, err)
	}
}

// callOn is a call in the region of a MicroVM.
func (d *Dashboard) callOn(v viewer, r *http.Request, id string) *control.Call {
	call := &control.Call{Caller: v.Caller, From: r.RemoteAddr, Region: d.options.Region}
	if vm, err := d.microVM(v, id); err == nil { // otherwise the call is refused, and audited
		call.Region = vm.Region
	}
	return call
}

// callError is a failure of a call of control.
type callError struct {
	call *control.Call
	error
}

func (e callError) Unwrap() error { return e.error }

func failureOf(call *control.Call, err error) error {
	if err == nil {
		return nil
	}
	return callError{call, err}
}

type terminations struct {
	// Failures has the reason for each id that was refused. The others are terminating.
	Failures map[string]string `json:"failures"`
}

func (d *Dashboard) terminateMany(v viewer, r *http.Request) (any, error) {
	in, err := decode[idList](r)
	if err != nil {
		return nil, err
	}
	if len(in.IDs) > maxTerminations {
		return nil, refuse(http.StatusBadRequest, "One request may terminate at most %d MicroVMs.", maxTerminations)
	}
	done := terminations{map[string]string{}}
	var mu sync.Mutex
	var calls errgroup.Group
	calls.SetLimit(parallelTerminations)
	for _, id := range in.IDs {
		calls.Go(func() error {
			call := d.callOn(v, r, id)
			if err := d.options.Control.Terminate(r.Context(), call, id); err != nil {
				mu.Lock()
				defer mu.Unlock()
				done.Failures[id] = d.options.Control.Explain(r.Context(), call, uuid.NewString(), err)
			}
			return nil
		})
	}
	return done, calls.Wait()
}

type fork struct {
	Count     int    `json:"count"`
	Name      string `json:"name"`
	Suspended bool   `json:"suspended"`
}

func (d *Dashboard) fork(r *http.Request, call *control.Call, in fork) (any, error) {
	request := control.ForkRequest{Count: in.Count, Name: strings.TrimSpace(in.Name), Suspended: in.Suspended}
	copies, err := d.options.Control.Fork(r.Context(), call, r.PathValue("id"), request)
	var made idList
	for _, vm := range copies {
		made.IDs = append(made.IDs, vm.ID)
	}
	return made, err
}

type save struct {
	Name string `json:"name"`
}

type saved struct {
	ImageARN string `json:"imageArn"`
	Name     string `json:"name"`
	Version  string `json:"version"`
	// Temporary says that it lasts only as long as this server.
	Temporary bool `json:"temporary"`
}

func (d *Dashboard) save(r *http.Request, call *control.Call, in save) (any, error) {
	image, err := d.options.Control.Save(r.Context(), call, r.PathValue("id"), strings.TrimSpace(in.Name))
	return saved{image.ARN, image.Name, image.LatestActive(), !d.options.Catalog.Lasts()}, err
}

type extension struct {
	Seconds *float64 `json:"seconds"`
}

func (d *Dashboard) extend(r *http.Request, call *control.Call, in extension) (any, error) {
	fromNow, err := durationOf("From now", cmp.Or(in.Seconds, new(0.0)), time.Second, d.options.Control.MaxLifetime)
	if err == nil {
		_, err = d.options.Control.Extend(r.Context(), call, r.PathValue("id"), fromNow)
	}
	return struct{}{}, err
}
