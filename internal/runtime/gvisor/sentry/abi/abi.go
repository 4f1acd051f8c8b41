// Package abi is how sandpit starts a sentry, which is gVisor's process, and sends it requests.
//
// A server starts the programs of earlier releases to restore their snapshots,
// so none of this may change: it can only grow.
package abi

// Command is the first argument of a sentry. Its directory follows, to name it in
// a list of processes, and then the JSON of its [Settings].
const Command = "guest"

// ContainerID names the one container of every sentry.
const ContainerID = "guest"

// Settings are a guest's size.
type Settings struct {
	MemoryBytes int64 `json:"memoryBytes"`
	CPUs        int   `json:"cpus"`
	// DiskBytes bounds what the guest can write over its root.
	DiskBytes int64 `json:"diskBytes"`
	// Disks counts the EROFS images: the root, then one for each such mount in the spec.
	Disks int `json:"disks"`
	// ChainFiles counts the descriptors after the disks: the index and the layers of the snapshot that it will restore.
	ChainFiles int `json:"chainFiles,omitempty"`
	// CopyPages makes it copy those layers' pages and close them, instead of reading them in place.
	CopyPages bool `json:"copyPages,omitempty"`
	// Hot has the blocks of memory to copy at once, since earlier clones wrote to them. See [ListHot].
	Hot []uint64 `json:"hot,omitempty"`
	// Filter, unless empty, is what an earlier sentry of the same program sent when it was ready.
	Filter Filter `json:"filter,omitzero"`
}

// Filter is a compiled system call filter. A sentry that had to compile it sends its JSON after the
// byte that says that it is ready. By then it has read nothing that a guest wrote.
type Filter struct {
	// Key has all that it was compiled from, apart from the program.
	Key     string `json:"key"`
	Program []byte `json:"program"`
}

// The descriptors that a sentry starts with. Its disks follow.
const (
	StdinFD = iota
	StdoutFD
	StderrFD
	ProgramFD
	// GatewayEndFD and ForwardHostFD are the host's ends of the link and of the port forwarder's
	// socket. The sentry only keeps them open, for a later server to take copies.
	GatewayEndFD
	ForwardHostFD
	ForwardSentryFD
	SpecFD
	ControlFD
	ReadyFD
	GuestStdinFD
	GuestStdoutFD
	GuestStderrFD
	ScratchFD
	FirstDiskFD
)

// A message to the port forwarder is one of these and a port, high byte first. It
// comes with one end of a stream, on which the answer is one byte.
const (
	// Dial connects to the port on the guest's loopback. After OK the stream carries that connection.
	Dial = iota
	// StopForwarding cuts every such connection, and fails further ones.
	StopForwarding
	// StartForwarding undoes StopForwarding.
	StartForwarding
	// TrimMemory makes the sentry free its start-up memory now, instead of some seconds after its start.
	TrimMemory
	// Prefault maps the pages of a paused guest's processes, so that they need not fault when it goes on.
	Prefault
	// Pause halts the guest's processes, and Resume lets them go on. A repeat of either is safe.
	// Earlier releases answer Failed.
	Pause
	Resume
	// SavePages comes before a checkpoint, during which its stream carries this exchange. The sentry sends a byte with the files
	// of its memory and its disk, and then its [PageLists]. The host answers with a byte once it has stored them. If the files
	// of the new chain come with it, the sentry drops its own pages, and reads them there.
	SavePages
	// ListHot is answered with OK, and then the JSON of the first blocks of memory that the guest wrote to.
	ListHot
)

// A block is HotBlockBytes of memory, and is given by its number. An answer to ListHot has at most MaxHotBlocks.
const HotBlockBytes, MaxHotBlocks = 256 << 10, 256

// MessageBytes is the length of every message to the port forwarder.
const MessageBytes = 3

const (
	OK = iota
	Refused
	Failed
)
