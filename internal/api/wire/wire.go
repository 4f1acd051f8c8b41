// Package wire is the JSON of sandpit's own routes, for both their ends. The public
// client imports it, so it must import nothing of the server's.
package wire

import (
	"time"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

// Prefix begins the path of each.
const Prefix = "/sandpit/v1"

// MaxBodyBytes bounds a request's body, on AWS's routes too. The largest valid one of those is under half of this.
const MaxBodyBytes = 4 << 20

// Deployment is one sandbox. Image is an [ImageSettings] to the sender.
type Deployment[Image any] struct {
	Sandbox   string    `json:"sandbox"`
	Image     Image     `json:"image"`
	Additions Additions `json:"additions"`
	Force     bool      `json:"force"`
	// BuildSecrets are values by id. They serve one build, and are not stored.
	BuildSecrets map[string][]byte `json:"buildSecrets,omitempty"`
}

// ImageSettings are the input of CreateMicrovmImage.
type ImageSettings struct {
	Config
	Name string            `json:"name"`
	Tags map[string]string `json:"tags"`
}

// Additions are the settings of a sandbox that AWS's images do not have.
type Additions struct {
	Egress        rules.Rules    `json:"egress,omitzero"`
	Observability Observability  `json:"observability,omitzero"`
	Build         buildspec.Spec `json:"build,omitzero"`
	Setuid        bool           `json:"setuid,omitempty"`
}

// Action is what a deployment does to its image.
type Action string

const ActionNone Action = "None"

// State is that of an image, a version or a build, spelled as AWS does.
type State string

const Deleting State = "DELETING"

// Plan is what a deployment would do.
type Plan struct {
	Action Action `json:"action"`
}

// Build is one that has been started.
type Build struct {
	ImageARN  string    `json:"imageArn"`
	Version   string    `json:"imageVersion"`
	StartedAt time.Time `json:"startedAt"`
}

// CancelledBuild is one that has been ended on request.
type CancelledBuild struct {
	ImageARN string `json:"imageArn"`
	Version  string `json:"imageVersion"`
	State    State  `json:"state"`
	Reason   string `json:"stateReason"`
}

// Stage is what is deployed of a service's stage.
type Stage struct {
	Images []Image `json:"images"`
}

// Image is a deployed sandbox. Its Version is empty until one has been built.
type Image struct {
	Sandbox string `json:"name"`
	Name    string `json:"imageName"`
	ARN     string `json:"imageArn"`
	Version string `json:"imageVersion"`
	State   State  `json:"state"`
}

// Logs are some lines, oldest first. Cursor is the "after" of the next request.
type Logs struct {
	Lines  []Line `json:"lines"`
	Cursor int64  `json:"cursor"`
}

// Line is one line of output. A build's has no MicroVM.
type Line struct {
	Time    time.Time `json:"time"`
	MicroVM string    `json:"microvmId,omitempty"`
	Stream  string    `json:"stream"`
	Message string    `json:"message"`
}

// Observability is a sandbox's block of that name.
type Observability struct {
	// RetentionDays is zero to keep logs for as long as there is room.
	RetentionDays int      `json:"retentionDays,omitzero"`
	Filters       []Filter `json:"filters,omitempty"`
}

// Filter is one metric filter, and its alarm if it has one.
type Filter struct {
	Name    string      `json:"name"`
	Pattern string      `json:"pattern"`
	Alarm   *alarm.Rule `json:"alarm,omitempty"`
}
