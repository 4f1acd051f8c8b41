package engine

// source says where a MicroVM continues from, and which hooks its app is owed before it gets traffic.
type source struct {
	kind sourceKind
	// guestID names the guest of fromGuest. It is empty if that guest cannot be adopted.
	guestID string
	// owesResume is set if the app's last hook was suspend, and owesRun until the MicroVM has first run.
	owesResume, owesRun bool
}

type sourceKind int

const (
	fromImage    sourceKind = iota // its version's snapshot: it has nothing of its own yet
	fromGuest                      // a live guest, which is paused while Suspended if the runtime has no snapshots
	fromSnapshot                   // its own snapshot, made by a suspend or a fork
)

// sourceOf reads a StoredProgress.
func sourceOf(p StoredProgress, image Image) source {
	switch {
	case p.Guest != "":
		return source{kind: fromGuest, guestID: p.Guest}
	case p.Started:
		return source{kind: fromSnapshot, owesResume: true}
	case p.Forked:
		return source{kind: fromSnapshot, owesResume: p.OwesResume, owesRun: true}
	default:
		return source{kind: fromImage, owesResume: image.OwesResume, owesRun: true}
	}
}

// stored is the reverse of sourceOf.
func (s source) stored() StoredProgress {
	forked := s.kind == fromSnapshot && s.owesRun
	return StoredProgress{Started: !s.owesRun, Forked: forked, OwesResume: forked && s.owesResume, Guest: s.guestID}
}
