package guest

import "time"

// MachinePort is where the init of a virtual machine takes [MachineRequest]s, on
// the guest's link. Such a guest has a gateway, so it has no other use for the number.
const MachinePort = MetadataPort

// MaxBatchBytes bounds the records of one [Batch].
const MaxBatchBytes = 4 * MaxLineBytes

// The operations of [MachinePort]. It also takes [OpFlush], which there waits until the host has the output.
const (
	// OpOutput has the init send [Batch]es. The host answers each with one byte,
	// and until then the init keeps the records for the next such connection. The one with the exit gets no answer.
	OpOutput Operation = "output"
	// OpFreeze halts every process but the init, and then flushes.
	OpFreeze Operation = "freeze"
	// OpThaw reseeds the guest's random number generator and sets the clock, and only then undoes any OpFreeze.
	OpThaw Operation = "thaw"
)

// MachineRequest is the first line from the host. The init answers with a [Reply].
type MachineRequest struct {
	Op   Operation `json:"op"`
	Seed []byte    `json:"seed,omitempty"`
	Now  time.Time `json:"now,omitzero"`
	// Cut has OpThaw abort the connections over the link.
	Cut bool `json:"cut,omitempty"`
}

// Batch is a line that is followed by whole [Record]s.
type Batch struct {
	Bytes int `json:"bytes"`
	// OutOfMemory says that the guest's kernel ran out of memory and killed a process.
	OutOfMemory bool `json:"outOfMemory,omitempty"`
}

// Machine is what the init of a virtual machine is told on the command line of the guest's kernel.
type Machine struct {
	// Address has the form 192.0.0.2/29.
	Address, Gateway string
	MTU, MaxTasks    int
	AllCapabilities  bool
}

// The initramfs holds kernel modules in these directories, to be loaded in the order of their names.
const (
	BootModules = "modules"
	// PrivilegedModules are of use only to an app with all capabilities.
	PrivilegedModules = "privileged-modules"
)
