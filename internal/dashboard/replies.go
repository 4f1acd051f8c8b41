package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paced"
)

const (
	maxBodyBytes = 1 << 20

	requestIDHeader = "X-Amzn-Requestid"
)

// refusal is an error as the page gets it.
type refusal struct {
	status  int
	Message string `json:"message"`
	// Needs is "token" or "key" if a credential is wanted.
	Needs string `json:"needs,omitempty"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status: status, Message: fmt.Sprintf(format, args...)}
}

// refusalOf logs a failure of the server's own, under the request id that it puts in the reply's header.
func (d *Dashboard) refusalOf(header http.Header, r *http.Request, err error) *refusal {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own
	}
	id := uuid.NewString()
	header.Set(requestIDHeader, id)
	if failed, ok := errors.AsType[callError](err); ok {
		return refuse(http.StatusUnprocessableEntity, "%s", d.options.Control.Explain(r.Context(), failed.call, id, failed.error))
	}
	status := http.StatusInternalServerError
	switch known, ok := errors.AsType[*fault.Error](err); {
	case ok && known.Kind == fault.Throttled:
		status = http.StatusTooManyRequests
	case ok && known.Kind != fault.Unavailable:
		status = http.StatusBadRequest
	case r.Context().Err() != nil:
		err = r.Context().Err() // the page has only moved on, so there is nothing to log
	}
	return refuse(status, "%s", d.options.Control.Explain(r.Context(), &control.Call{Operation: r.Pattern}, id, err))
}

var errOtherOrigin = refuse(http.StatusForbidden, "The dashboard takes requests from its own page only.")

// replying serves JSON, to the dashboard's own page alone.
func (d *Dashboard) replying(serve func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if fromAnotherOrigin(r) {
			d.writeRefusal(w, r, errOtherOrigin)
		} else if body, err := serve(r); err != nil {
			d.writeRefusal(w, r, err)
		} else {
			writeJSON(w, http.StatusOK, body)
		}
	}
}

// streaming is replying and signedIn for a WebSocket, or a long body or reply. If serve fails, it must have written nothing.
func (d *Dashboard) streaming(serve func(http.ResponseWriter, viewer, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if fromAnotherOrigin(r) {
			d.writeRefusal(w, r, errOtherOrigin)
			return
		}
		v, err := d.admit(r)
		if err == nil {
			streamed, body := paced.Request(w, r, true)
			body.Admit()
			ctx, stop := d.options.Keys.UntilRevoked(r.Context(), v.Key, body.Cut)
			defer stop()
			err = serve(w, v, streamed.WithContext(ctx))
		}
		if err != nil {
			d.writeRefusal(w, r, err)
		}
	}
}

func (d *Dashboard) writeRefusal(w http.ResponseWriter, r *http.Request, err error) {
	refused := d.refusalOf(w.Header(), r, err)
	writeJSON(w, refused.status, refused)
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // every body is a plain struct
}

func decode[Input any](r *http.Request) (in Input, err error) {
	data, err := connlimit.ReadAll(r, maxBodyBytes+1)
	if fault.Throttled.Has(err) {
		return in, err
	}
	if len(data) > maxBodyBytes {
		return in, refuse(http.StatusRequestEntityTooLarge, "The dashboard sends at most 1 MiB. For more, use `sandpit forward`.")
	}
	if err == nil {
		err = json.Unmarshal(data, &in)
	}
	if err != nil {
		return in, refuse(http.StatusBadRequest, "The request cannot be read: %v", err)
	}
	return in, nil
}
