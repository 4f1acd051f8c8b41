package dashboard

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	ioTimeout    = time.Minute
	maxBodyBytes = 1 << 20

	requestIDHeader = "X-Amzn-Requestid"
)

//go:embed assets
var assets embed.FS

// contentTypes are not left to the system, since Windows's registry may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+root, serveAsset)
	mux.Handle("POST "+root+"api/session", d.replying(d.signIn))
	for pattern, serve := range map[string]func(viewer, *http.Request) (any, error){
		"GET state":                    d.state,
		"GET charts":                   d.charts,
		"GET logs":                     d.logs,
		"GET microvms/{id}":            d.microVMDetail,
		"POST microvms":                d.launch,
		"POST microvms/{id}/request":   d.send,
		"POST microvms/{id}/suspend":   d.changing(d.options.Control.Suspend),
		"POST microvms/{id}/resume":    d.changing(d.options.Control.Resume),
		"POST microvms/{id}/terminate": d.changing(d.options.Control.Terminate),
	} {
		mux.Handle(strings.Replace(pattern, " ", " "+root+"api/", 1), d.replying(d.signedIn(serve)))
	}
	return d.guard(mux)
}

// serveAsset needs no credential: the files are the same for every server, and hold no data.
func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, root)
	if name == "" {
		name = "index.html"
	}
	data, err := fs.ReadFile(assets, "assets/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(data)
}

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

// replying serves JSON, to the dashboard's own page alone.
func (d *Dashboard) replying(serve func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body any
		var err error
		if fromAnotherOrigin(r) {
			err = refuse(http.StatusForbidden, "The dashboard takes requests from its own page only.")
		} else {
			body, err = serve(r)
		}
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			refused := d.refusalOf(w.Header(), r, err)
			w.WriteHeader(refused.status)
			body = refused
		}
		_ = json.NewEncoder(w).Encode(body) // every body is a plain struct
	}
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
