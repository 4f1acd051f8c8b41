// Package api serves the AWS Lambda MicroVMs API, in restJson1, with its network connectors, and sandpit's own routes.
// Every request passes the gate (gate.go) to a route (routes.go), which decodes it, calls control, and encodes the result.
// Images and connectors are the catalog's, and their routes call that.
package api

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// datePrefix begins the paths of images and MicroVMs.
const datePrefix = "/2025-09-09"

// Options are the parts that the API is served over.
type Options struct {
	Control *control.Service
	Catalog *catalog.Catalog
	Logs    logs.Archive
	// CheckEgress refuses rules that cannot be enforced here, or are not permitted.
	CheckEgress func(rules.Rules) error
	// Health fails if a change could not be stored now.
	Health func() error
	// Metrics answers /metrics, unless it is nil. MetricsToken is the bearer token that opens it, if there is one.
	Metrics      http.Handler
	MetricsToken string
	// Region is that of a request with no signature to name one.
	Region string
	// DatelessPaths also serves AWS's paths without their date, as scripts for Serverless Framework's dev mode expect.
	DatelessPaths bool
	// Keys is nil if signatures are not checked: whoever can reach the handler may then use it.
	Keys *auth.Keys
}

type server struct {
	Options
	refusals *rate.Limiter
	failures *auth.Failures
	uploads  chan struct{} // a semaphore
}

func NewHandler(options Options) http.Handler {
	s := &server{Options: options, refusals: rate.NewLimiter(1, 20), failures: auth.NewFailures(100, 10), uploads: make(chan struct{}, maxUploads)}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.health)
	if s.Metrics != nil {
		mux.Handle("GET /metrics", s.metrics())
	}
	mux.Handle("/", s.gate(route{Operation: own("Unknown", "", "/"), serve: unknownOperation, limitedKeys: true}))
	for _, rt := range s.routes() {
		mux.Handle(rt.Method+" "+rt.Path, s.gate(rt))
		if short, ok := strings.CutPrefix(rt.Path, datePrefix); ok && s.DatelessPaths {
			mux.Handle(rt.Method+" "+short, s.gate(rt))
		}
	}
	return mux
}

func (s *server) routes() []route {
	return slices.Concat(s.awsRoutes(), s.ownRoutes(), s.guestRoutes(), s.portRoutes())
}

// operation returns what to send as JSON.
type operation func(call) (any, error)

// typed makes an operation of a function that takes its input checked and decoded.
func typed[Input, Output any](serve func(call, Input) (Output, error)) operation {
	return func(c call) (any, error) {
		var input Input
		if err := c.operation.Decode(c.request, &input); err != nil {
			return nil, err
		}
		return serve(c, input)
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	requestID(w)
	w.WriteHeader(status)
	if status != http.StatusNoContent {
		data, _ := json.Marshal(body) // every body is a plain struct
		_, _ = w.Write(data)
	}
}

// timestamp is written as seconds since the epoch, to the millisecond, or as null if it is zero.
type timestamp time.Time

func (t timestamp) MarshalJSON() ([]byte, error) {
	if time.Time(t).IsZero() {
		return []byte("null"), nil
	}
	return strconv.AppendFloat(nil, float64(time.Time(t).UnixMilli())/1000, 'f', 3, 64), nil
}

// nullable is a string that is written as null if it is empty.
type nullable string

func (s nullable) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}
