// Package api serves the AWS Lambda MicroVMs API, in restJson1, with its network connectors.
// It also has sandpit's own routes, behind the same checks.
package api

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// datePrefix begins the paths of images and MicroVMs.
const datePrefix = "/2025-09-09"

// Options are the parts that the API is served over.
type Options struct {
	Engine   *engine.Engine
	Catalog  *catalog.Catalog
	Tokens   *token.Issuer
	Logs     *logs.Store
	Platform Platform
	// Metrics answers /metrics, unless it is nil. MetricsToken is the bearer token that opens it, if there is one.
	Metrics      http.Handler
	MetricsToken string
	// Region is that of a request with no signature to name one.
	Region string
	// Aliases is nil for an API that is as strict about identifiers as AWS.
	Aliases Aliases
	// Keys is nil if signatures are not checked: whoever can reach the handler may then use it.
	Keys *auth.Keys
	// Log takes the audit. It may be nil.
	Log *slog.Logger
	// Hosted says that callers are not the operator. The cause of an internal error then goes only to Log.
	Hosted bool
	// MaxLifetime is a MicroVM's longest and default one. Zero means AWS's.
	MaxLifetime time.Duration
}

// Platform is what the API needs of it beyond the engine and the catalog.
type Platform interface {
	// CheckEgress refuses rules that cannot be enforced here, or are not permitted.
	CheckEgress(rules.Rules) error
	// Health fails if a change could not be stored now.
	Health() error
}

// Aliases lets callers name images more loosely than AWS does. With it, a
// launch may also name connectors that exist only on AWS.
type Aliases interface {
	// Resolve returns the ARN of the image that an identifier means, or nothing to have it read strictly.
	Resolve(identifier string, launching bool) (imageARN string, err error)
}

type server struct {
	Options
	refusals         *rate.Limiter
	failures         *auth.Failures
	uploads          chan struct{} // a semaphore
	launches         replays[microVMOutput]
	imageCreates     replays[createdImage]
	imageUpdates     replays[imageDetail]
	connectorChanges replays[connectorOutput]
}

// NewHandler returns the API.
func NewHandler(options Options) http.Handler {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	options.MaxLifetime = cmp.Or(options.MaxLifetime, engine.MaxLifetime)
	s := &server{Options: options, refusals: rate.NewLimiter(1, 20), failures: auth.NewFailures(100, 10), uploads: make(chan struct{}, maxUploads)}
	s.recallLaunches()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.health)
	if s.Metrics != nil {
		mux.Handle("GET /metrics", s.metrics())
	}
	mux.Handle("/", s.gate(route{Operation: own("Unknown", "", "/"), serve: unknownOperation, perImage: true}))
	for _, rt := range slices.Concat(s.awsRoutes(), s.ownRoutes(), s.guestRoutes()) {
		mux.Handle(rt.Method+" "+rt.Path, s.gate(rt))
		// Scripts written for Serverless Framework's dev mode leave the date out.
		if short, ok := strings.CutPrefix(rt.Path, datePrefix); ok && s.Aliases != nil {
			mux.Handle(rt.Method+" "+short, s.gate(rt))
		}
	}
	return mux
}

func (s *server) operations() map[string]operation {
	return map[string]operation{
		"CreateMicrovmImage":              typed(s.createImage),
		"UpdateMicrovmImage":              typed(s.updateImage),
		"GetMicrovmImage":                 typed(s.getImage),
		"ListMicrovmImages":               typed(s.listImages),
		"DeleteMicrovmImage":              typed(s.deleteImage),
		"GetMicrovmImageVersion":          typed(s.getVersion),
		"ListMicrovmImageVersions":        typed(s.listVersions),
		"UpdateMicrovmImageVersion":       typed(s.updateVersion),
		"DeleteMicrovmImageVersion":       typed(s.deleteVersion),
		"ListMicrovmImageBuilds":          typed(s.listBuilds),
		"GetMicrovmImageBuild":            typed(s.getBuild),
		"ListManagedMicrovmImages":        typed(listManagedImages),
		"ListManagedMicrovmImageVersions": typed(listManagedVersions),

		"RunMicrovm":                  typed(s.runMicroVM),
		"GetMicrovm":                  typed(s.getMicroVM),
		"ListMicrovms":                typed(s.listMicroVMs),
		"SuspendMicrovm":              typed(s.suspendMicroVM),
		"ResumeMicrovm":               typed(s.resumeMicroVM),
		"TerminateMicrovm":            typed(s.terminateMicroVM),
		"CreateMicrovmAuthToken":      typed(s.createAuthToken),
		"CreateMicrovmShellAuthToken": typed(s.createShellToken),

		"ListTags":      typed(s.tags),
		"TagResource":   typed(s.tags),
		"UntagResource": typed(s.tags),

		"CreateNetworkConnector":       typed(s.createConnector),
		"GetNetworkConnector":          typed(s.getConnector),
		"ListNetworkConnectors":        typed(s.listConnectors),
		"ListNetworkConnectorVersions": typed(s.listConnectorVersions),
		"UpdateNetworkConnector":       typed(s.updateConnector),
		"DeleteNetworkConnector":       typed(s.deleteConnector),
	}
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
