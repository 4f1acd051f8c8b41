package guest

import "fmt"

// MissingFeature is the cause of a [Failure] for something that came after the guest's init was built.
const MissingFeature Missing = "feature"

// OldInit is the failure of a call that the init lacks. What completes "it cannot", as in "watch files".
func OldInit(what string) *Failure {
	return &Failure{MissingFeature, "the MicroVM cannot " + what + ", since an earlier sandpit built its image; " +
		"build the image again (`sandpit deploy --force`, or restart `sandpit dev`), and launch a new MicroVM"}
}

// Lacks reports whether a reply says that the init does not know an operation.
// An init ignores the fields that it does not know, so a new option needs a new operation.
func (r Reply) Lacks(op Operation) bool { return r.Error == fmt.Sprintf("unknown operation %q", op) }
