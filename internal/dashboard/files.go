package dashboard

import (
	"io"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/api/guestfault"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

// fileOperations are those of the API's routes that the file browser uses.
var fileOperations = []string{"ListDirectory", "StatFile", "GetFile", "GetArchive", "PutFile"}

func fileRoutes() []guestcalls.Route {
	return slices.DeleteFunc(slices.Clone(guestcalls.Routes), func(route guestcalls.Route) bool { return !slices.Contains(fileOperations, route.Name) })
}

// inGuest finds the MicroVM for a call that its caller must audit.
func (d *Dashboard) inGuest(v viewer, r *http.Request, operation string) (*control.Call, *engine.Handle, error) {
	id := r.PathValue("id")
	call := d.callOn(v, r, id)
	call.Operation, call.Resource = operation, id
	vm, err := d.options.Control.Find(call, id)
	return call, vm, err
}

// servingFiles runs a route of the API's own, so that it has the same checks and errors.
func (d *Dashboard) servingFiles(route guestcalls.Route) func(http.ResponseWriter, viewer, *http.Request) error {
	return func(w http.ResponseWriter, v viewer, r *http.Request) error {
		w.Header().Set("Content-Disposition", "attachment") // only the page's script can ask, but a guest's bytes must never be a page
		call, vm, err := d.inGuest(v, r, route.Name)
		if err == nil {
			err = guestfault.Of(vm, route.Serve(w, guestcalls.Call{
				Request: r, Operation: route.Name, Guest: vm, Started: func(string) {}, Heartbeat: pingInterval,
				LateError: func(err error) *wire.Error {
					err = guestfault.Of(vm, err)
					return &wire.Error{Name: control.ErrorName(err), Message: d.options.Control.Explain(r.Context(), call, uuid.NewString(), err)}
				},
			}))
		}
		d.options.Control.AuditResult(r.Context(), call, err)
		if err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // a browser reads no reply until it has sent all of an upload
		}
		return failureOf(call, err)
	}
}
