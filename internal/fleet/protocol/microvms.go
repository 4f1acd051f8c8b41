package protocol

import (
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
)

// Tenure is one stay of a MicroVM on one worker. Each move begins a new epoch.
type Tenure struct {
	ID    string `json:"id"`
	Epoch int64  `json:"epoch"`
}

// Whose names a MicroVM, in any epoch.
type Whose struct {
	ID string `json:"id"`
}

// ImageVersion is an [engine.Image] with the members that its own JSON leaves out. It may hold secrets.
type ImageVersion struct {
	Image      engine.Image `json:"image"`
	MidStartup bool         `json:"midStartup,omitempty"`
	Egress     rules.Rules  `json:"egress,omitzero"`
}

// VersionName has the bundle too, since a new image may take a deleted one's ARN.
type VersionName struct {
	ImageARN string `json:"imageArn"`
	Version  string `json:"version"`
	Bundle   string `json:"bundle"`
}

func VersionOf(image engine.Image) ImageVersion {
	return ImageVersion{image, image.MidStartup, image.Egress}
}

// Whole is the reverse of [VersionOf].
func (v ImageVersion) Whole() engine.Image {
	v.Image.MidStartup, v.Image.Egress = v.MidStartup, v.Egress
	return v.Image
}

// Offer asks a worker to launch or resume a MicroVM. It is sent only once, so an error from the worker is final.
type Offer struct {
	Epoch int64 `json:"epoch"`
	// Incarnation is the worker's, as it was before the row named that worker. An offer that is held up until after a
	// restart is thus refused, although the worker has forgotten the [Call.Settle] that disowned it.
	Incarnation int64          `json:"incarnation"`
	Record      engine.Record  `json:"record"`
	Private     engine.Private `json:"private,omitzero"`
	Version     ImageVersion   `json:"version"`
	// Snapshot is the bundle to resume from, or empty for a launch. A resume needs a [Claim] before anything runs.
	Snapshot  string `json:"snapshot,omitempty"`
	ByTraffic bool   `json:"byTraffic,omitempty"`
	// HasRole says that [AssumeRole] gives credentials.
	HasRole bool `json:"hasRole,omitempty"`
	// Ticket is sealed. With it, [Locate] can prove to any gateway that the MicroVM was placed here.
	Ticket []byte `json:"ticket"`
}

// Action is what a Call does.
type Action string

const (
	// Describe does nothing. With Await, it first waits a few seconds for the MicroVM to leave that state.
	Describe      Action = "describe"
	Suspend       Action = "suspend"
	Resume        Action = "resume"
	Terminate     Action = "terminate"
	SetDeadline   Action = "setDeadline"
	ChangePrivate Action = "changePrivate"
	// Copy stores its memory and disk in the bucket.
	Copy   Action = "copy"
	Admit  Action = "admit"
	Touch  Action = "touch"
	Sample Action = "sample"
)

// Call acts on a MicroVM. If the worker does not have that tenure, it does nothing, and its Answer says Absent.
type Call struct {
	Tenure
	Action Action `json:"action"`
	// Settle makes an Absent final: the worker will refuse the offer, should that still come.
	Settle bool `json:"settle,omitempty"`

	Await    engine.State   `json:"await,omitempty"`
	Deadline time.Time      `json:"deadline,omitzero"`
	Private  engine.Private `json:"private,omitzero"`
	Sealed   engine.Sealed  `json:"sealed,omitzero"`
	MaxAge   time.Duration  `json:"maxAge,omitempty"`
}

type Answer struct {
	Absent bool `json:"absent,omitempty"`
	// Report is nil while the MicroVM's files are being fetched.
	Report *Report `json:"report,omitempty"`
	// Error is that of the action.
	Error *Error `json:"error,omitempty"`

	// Snapshot and OwesResume are those of a Copy.
	Snapshot   string          `json:"snapshot,omitempty"`
	OwesResume bool            `json:"owesResume,omitempty"`
	Samples    []engine.Sample `json:"samples,omitempty"`
	Ticket     []byte          `json:"ticket,omitempty"`
}

// Report is all that a worker may change of a MicroVM's record.
type Report struct {
	Tenure
	// Sequence is higher in each later report, after a restart too.
	Sequence int64                 `json:"sequence"`
	Status   engine.Status         `json:"status"`
	Progress engine.StoredProgress `json:"progress,omitzero"`
	Deadline time.Time             `json:"deadline,omitzero"`
	Sealed   engine.Sealed         `json:"sealed,omitzero"`
	// Snapshot is set once the MicroVM is in that bundle, and will never run on this worker again.
	Snapshot string `json:"snapshot,omitempty"`
	// Refusal takes the place of the rest if the worker could not take the MicroVM after all. Nothing has run.
	Refusal *Error `json:"refusal,omitempty"`
}

// Verdict answers a Report.
type Verdict string

const (
	Keep Verdict = "keep"
	// End has the worker terminate the MicroVM, and report that.
	End Verdict = "end"
	// Forget says that the tenure is over, so that the worker frees whatever is left.
	Forget Verdict = "forget"
	// UploadAgain says that the bucket no longer has the report's snapshot.
	UploadAgain Verdict = "uploadAgain"
)

// Use is what one MicroVM takes of its worker.
type Use struct {
	// MemoryBytes is zero if it has no guest.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
	// UnsavedBytes is about what a suspend would add to the bucket.
	UnsavedBytes int64 `json:"unsavedBytes,omitempty"`
}
