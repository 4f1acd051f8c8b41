package wire

// The names of the errors that only sandpit's own routes have.
const (
	ProgramNotFound = "ProgramNotFoundException"
	PathNotFound    = "PathNotFoundException"
	CommandNotFound = "CommandNotFoundException"
	// NotRunning is a MicroVM that is suspended, and will not be woken.
	NotRunning = "MicrovmNotRunningException"
	// Terminated is a MicroVM that has ended, before the call or during it.
	Terminated = "MicrovmTerminatedException"
	// NameTaken and UnknownName concern the name of a MicroVM.
	NameTaken   = "NameTakenException"
	UnknownName = "NameNotFoundException"
	// Interrupted is a transfer that a suspend or a fork has cut. It can be made again.
	Interrupted = "TransferInterruptedException"
	// OldInit is a call that the MicroVM's init lacks, since an earlier sandpit built its image.
	OldInit = "InitTooOldException"
	// RangeNotSatisfiable is a Range header that has none of a file's bytes.
	RangeNotSatisfiable = "RangeNotSatisfiableException"
)

// ErrorTrailer holds the [Error] that ended a file or an archive early, for a request with "TE: trailers".
const ErrorTrailer = "X-Sandpit-Error"

// Error is one that came after a reply had begun.
type Error struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}
