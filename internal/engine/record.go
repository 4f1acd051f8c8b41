package engine

import "time"

// RecordKind names the records of MicroVMs in a store.
const RecordKind = "microvm"

// Record is all that another server needs to carry a MicroVM on. Its JSON is a stored format.
//
// At every moment it names one place from which the MicroVM can go on with
// nothing lost that a caller has seen: its image, a guest, or its own snapshot.
type Record struct {
	ID           string    `json:"id"`
	Endpoint     string    `json:"endpoint"`
	ImageARN     string    `json:"imageArn"`
	ImageVersion string    `json:"imageVersion"`
	StartedAt    time.Time `json:"startedAt"`
	Launch       Launch    `json:"launch"`
	Status       Status    `json:"status"`
	Progress     Progress  `json:"progress,omitzero"`
}

// Progress is the part of a Record that matters only until the MicroVM has ended.
type Progress struct {
	// Started is false until it has first run. Until then Payload is kept for the run hook.
	Started bool   `json:"started,omitempty"`
	Payload string `json:"payload,omitempty"`
	// Forked says that it starts from its own snapshot, and Asleep that the app there is owed a resume hook.
	Forked bool `json:"forked,omitempty"`
	Asleep bool `json:"asleep,omitempty"`
	// Guest is the guest that holds its memory. Once Started, with none its snapshot does.
	Guest string `json:"guest,omitempty"`
	// ActiveUntil is no earlier than its last traffic.
	ActiveUntil time.Time `json:"activeUntil,omitzero"`
	// Idled says that the idle policy began the latest suspend, and ExpiresAt when that ends it.
	Idled     bool      `json:"idled,omitempty"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Queued    State     `json:"queued,omitempty"`
	// EndReason and OwesHook are set while it is Terminating.
	EndReason string `json:"endReason,omitempty"`
	OwesHook  bool   `json:"owesHook,omitempty"`
}

// progress is the part of a living MicroVM that its record follows. Only commit and apply change it.
type progress struct {
	// state is never Terminating or Terminated, since an end does not wait for the disk.
	state State
	// cause is that of the latest suspend or resume.
	cause Cause
	// queued is Suspending or Pending, if one was asked for during a transition.
	queued State
	// started, holder and expiresAt are Progress's Started, Guest and ExpiresAt.
	started   bool
	holder    string
	expiresAt time.Time
	// trouble tells callers why the latest resume failed. It is not stored.
	trouble string
}

// begin starts a suspend or a resume.
func (p *progress) begin(transition State, cause Cause) {
	p.state, p.cause, p.trouble = transition, cause, ""
}

// activityNotes is how often in each MaxIdle a busy MicroVM's record is brought up to date.
const activityNotes = 10

func (vm *MicroVM) recordLocked(p progress) Record {
	record := Record{vm.ID, vm.Endpoint, vm.Version.ARN, vm.Version.Version, vm.StartedAt, vm.Launch, Status{State: p.state}, Progress{}}
	if !vm.terminatedAt.IsZero() {
		record.Status = vm.statusLocked()
		return record
	}
	record.Progress = Progress{
		Started: p.started, Forked: vm.forked, Asleep: vm.asleep, Guest: p.holder, Idled: p.cause == ByIdleness, ExpiresAt: p.expiresAt, Queued: p.queued,
	}
	if vm.ending != nil {
		record.Status.State, record.Progress.EndReason, record.Progress.OwesHook = Terminating, vm.ending.reason, vm.ending.callHook
	}
	if !p.started {
		record.Progress.Payload = vm.payload
	}
	if vm.Idle != nil {
		record.Progress.ActiveUntil = time.Now().Add(vm.Idle.MaxIdle/activityNotes - vm.idleFor())
	}
	return record
}

// noteActivity saves the record if there has been traffic that it does not allow for.
func (vm *MicroVM) noteActivity() {
	if vm.idleFor() <= vm.Idle.MaxIdle/activityNotes {
		vm.saveActivity()
	}
}

func (vm *MicroVM) saveActivity() {
	// If it fails, at worst the next server suspends the MicroVM early.
	_ = vm.commit(vm.engine.writer.untilStalled(), func(*progress) error { return nil })
}
