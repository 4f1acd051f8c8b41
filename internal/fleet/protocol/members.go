package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"
	"time"
)

// Role says what a worker does.
type Role string

const (
	RunAndBuild Role = "all"
	RunOnly     Role = "run"
	BuildOnly   Role = "build"
)

// Profile is what stays the same for as long as a worker's process runs. Its JSON is also a stored format.
type Profile struct {
	Protocol int    `json:"protocol"`
	Release  string `json:"release"`
	Address  string `json:"address"`
	Role     Role   `json:"role"`
	// Incarnation counts the worker's processes.
	Incarnation int64 `json:"incarnation"`
	// CPUFeatures are those of the snapshots that it can restore.
	CPUFeatures []string `json:"cpuFeatures"`
}

// Load is what placement goes by. Its JSON is also a stored format.
type Load struct {
	MicroVMs int   `json:"microvms"`
	Builds   int   `json:"builds,omitempty"`
	FreeMiB  int64 `json:"freeMiB"`
	Draining bool  `json:"draining,omitempty"`
	// Warm has the [WarmKey] of at most [MaxWarm] versions that it has loaded.
	Warm []uint32 `json:"warm,omitempty"`
}

// MaxWarm keeps a heartbeat small.
const MaxWarm = 200

// WarmKey is short for a version's bundle. A collision costs only a slower launch.
func WarmKey(bundleID string) uint32 { return crc32.ChecksumIEEE([]byte(bundleID)) }

// Application asks to join the fleet, or to join it again.
type Application struct {
	// Token is the pod's projected token, or the shared one.
	Token string `json:"token"`
	// Secret is kept with the worker's records. Its id follows from it, so no other worker can take that.
	Secret string `json:"secret"`
	// Fleet is that of its last admission, if it has had one.
	Fleet              string  `json:"fleet,omitempty"`
	CertificateRequest []byte  `json:"certificateRequest"`
	Profile            Profile `json:"profile"`
	Load               Load    `json:"load"`
}

// WorkerID returns the id that goes with an [Application.Secret].
func WorkerID(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return "w" + hex.EncodeToString(sum[:12])
}

// Admission is the reply to an Application.
type Admission struct {
	// Fleet tells this database from any other. A gateway with the wrong one would disown every MicroVM.
	Fleet       string `json:"fleet"`
	Certificate []byte `json:"certificate"`
	// EgressCA is the key with which guests' secrets are added to their requests.
	EgressCA []byte `json:"egressCa"`
	// LostAfter is how long a worker may be silent before its MicroVMs are ended.
	LostAfter time.Duration `json:"lostAfter"`
}

type Heartbeat struct {
	Load Load `json:"load"`
	// CertificateRequest is set when the certificate is due to be renewed.
	CertificateRequest []byte `json:"certificateRequest,omitempty"`
}

type HeartbeatReply struct {
	// Rejoin says that the fleet has given the worker up.
	Rejoin      bool   `json:"rejoin,omitempty"`
	Certificate []byte `json:"certificate,omitempty"`
	// StorageDown says that no MicroVM could move now.
	StorageDown bool `json:"storageDown,omitempty"`
}

// Farewell says that a worker's process has no MicroVM, and will take none.
type Farewell struct {
	// Incarnation keeps one that is held up from being taken for the next process's.
	Incarnation int64 `json:"incarnation"`
}

type Pong struct {
	Incarnation int64 `json:"incarnation"`
}
