// Package control is what a caller can do with MicroVMs, whatever protocol it speaks: launch, find, list,
// suspend, resume, terminate, fork and save. It decides what the caller may see, keeps names unique, enforces
// quotas, fills in defaults, makes repeated calls safe, and keeps the audit.
//
// A protocol authenticates a request, makes a [Call] of it, calls one method, and encodes the result.
// A refusal is a [fault.Error], in AWS's words where AWS has any.
package control

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
)

// Options are the parts that a Service acts on.
type Options struct {
	Backend  Backend
	Catalog  *catalog.Catalog
	Tokens   *token.Issuer
	Previews *ingress.Previews
	// Aliases is nil to be as strict about identifiers as AWS.
	Aliases Aliases
	// SandboxOf returns the name in serverless.yml of an image that was not deployed, if it has one. It is nil under serve.
	SandboxOf func(imageARN string) string
	// Log takes the audit, and the causes of internal errors. It may be nil.
	Log *slog.Logger
	// Hosted says that callers are not the operator, and that images outlast the server.
	Hosted bool
	// MaxLifetime is a MicroVM's longest and default one. Zero means AWS's.
	MaxLifetime time.Duration
	// MaxSuspended is how long one that is suspended at its deadline may stay so. Zero means DefaultMaxSuspended.
	MaxSuspended time.Duration
	// Keys has the quotas. It is nil where callers have no keys.
	Keys *auth.Keys
	// CheckEgress refuses a launch's own rules if they widen its image's, or cannot be enforced here.
	CheckEgress func(image, own rules.Rules) error
}

// DefaultMaxSuspended is 30 days.
const DefaultMaxSuspended = 30 * 24 * time.Hour

// Service is safe for concurrent use.
type Service struct{ Options }

func New(options Options) *Service {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	options.MaxLifetime = cmp.Or(options.MaxLifetime, engine.MaxLifetime)
	options.MaxSuspended = cmp.Or(options.MaxSuspended, DefaultMaxSuspended)
	s := &Service{options}
	s.Backend.GuardResumes(s.guardResume)
	return s
}
