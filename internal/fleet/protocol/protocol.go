// Package protocol is what gateways and workers say to each other: JSON, over mutual TLS.
//
// A gateway must work with the workers of the release before it. So a member or a route may be added, but none may
// change its meaning, and each side ignores the members that it does not know.
package protocol

import (
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
)

// Version counts the changes that one side must know of. A gateway admits workers from OldestVersion on, newer ones too.
const Version, OldestVersion = 1, 1

// HeartbeatInterval is how often a worker says that it is there.
const HeartbeatInterval = 2 * time.Second

// None is a request or a reply that says nothing.
type None struct{}

// These are a worker's routes. A request with an [ingress.MicroVMHeader] is traffic, whatever its path.
var (
	Ping     = Route[None, Pong]{"/v1/ping"}
	Place    = Route[Offer, Answer]{"/v1/offer"}
	Act      = Route[Call, Answer]{"/v1/call"}
	Locate   = Route[Whose, Answer]{"/v1/locate"}
	Measure  = Route[None, map[string]Use]{"/v1/measure"}
	Prefetch = Route[ImageVersion, None]{"/v1/prefetch"}
)

const (
	// StreamPath is followed by a MicroVM's id. See package stream.
	StreamPath = "/v1/stream/"
	// BuildPath takes a line with a [Build] and then the zip, and answers with a line for each [BuildEvent].
	BuildPath = "/v1/build"
)

// These are a gateway's routes. Only Join needs no certificate.
var (
	Join         = Route[Application, Admission]{"/v1/join"}
	Beat         = Route[Heartbeat, HeartbeatReply]{"/v1/heartbeat"}
	Quit         = Route[Farewell, None]{"/v1/quit"}
	Tell         = Route[[]Report, []Verdict]{"/v1/reports"}
	Claim        = Route[Tenure, None]{"/v1/claim"}
	AssumeRole   = Route[Whose, imds.Credentials]{"/v1/credentials"}
	AddLines     = Route[forward.Batch, None]{"/v1/lines"}
	FindDeleted  = Route[[]VersionName, []VersionName]{"/v1/versions/deleted"}
	BeginBundle  = Route[bundle.Manifest, bundle.Upload]{"/v1/bundles/begin"}
	CommitBundle = Route[string, None]{"/v1/bundles/commit"}
	OpenBundle   = Route[string, bundle.Download]{"/v1/bundles/open"}
)
