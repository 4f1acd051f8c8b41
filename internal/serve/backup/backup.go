// Package backup copies the state of `sandpit serve` into one archive, and back.
//
// The archive is a tar file. Its members have the paths that they have in the state directory:
//
//	backup.json                         the archive's format; always first
//	serve/RUNTIME/suspended/…           MicroVMs
//	serve/RUNTIME/versions/…            built versions
//	serve/RUNTIME/gvisor/programs/…     the programs that gVisor's snapshots need
//	serve/RUNTIME/records.json          the contents of records.db
//	serve/RUNTIME/*.key, egress-ca.key, keys/*.json, format
//	summary.json                        what is in it, and what was left out
//	checksum                            the SHA-256 of every byte before it; always last
//
// A running server never touches the archive. It only puts links and copies in a
// directory of its own, so a slow or dead backup cannot hold it up: see [Listen].
package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/state"
)

// format must be increased when an earlier release could no longer restore an archive in full.
const format = 1

// DefaultTimeout is how long the copy of one MicroVM may take.
const DefaultTimeout = 2 * time.Minute

// The archive's own members.
const (
	headerMember   = "backup.json"
	recordsMember  = "records.json"
	summaryMember  = "summary.json"
	checksumMember = "checksum"
)

// The parts of a state directory.
const (
	formatFile   = "format"
	authorityKey = "egress-ca.key"
	keysDir      = "keys"
	serversDir   = "serve"
)

// The parts of a server's directory.
const (
	lockFile    = "lock"
	recordsFile = "records.db"
	tokensKey   = "tokens.key"
	secretsKey  = "secrets.key"
	programsDir = "gvisor/programs"
	socketFile  = "backup.sock"
	stagingDir  = "backup"
)

// Only these may be in an archive, beside its own members.
var (
	privateMembers = regexp.MustCompile(`^(format|egress-ca\.key|keys/[^/]+\.json|serve/(gvisor|vm|docker)/(tokens|secrets)\.key)$`)
	guestMembers   = regexp.MustCompile(`^serve/(gvisor|vm|docker)/(versions|suspended|gvisor/programs)/[^/]+/.+$`)
	recordsMembers = regexp.MustCompile(`^serve/(gvisor|vm|docker)/records\.json$`)
)

// header's JSON is a stored format.
type header struct {
	Format int `json:"format"`
}

// Summary describes an archive. Its JSON is a stored format.
type Summary struct {
	CreatedAt time.Time `json:"createdAt"`
	// Architecture is the machine's, as Go spells it.
	Architecture string             `json:"architecture"`
	Runtimes     []node.RuntimeName `json:"runtimes"`
	AccessKeys   int                `json:"accessKeys"`
	Images       int                `json:"images"`
	// Versions counts the built versions, and MicroVMs the MicroVMs that are not terminated.
	Versions int       `json:"versions"`
	MicroVMs int       `json:"microvms"`
	LeftOut  []LeftOut `json:"leftOut"`
	// Bytes is the archive's size. It is zero inside the archive.
	Bytes int64 `json:"bytes"`
}

// LeftOut is a MicroVM, a version or a file that an archive lacks.
type LeftOut struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// Failed is set if the copy failed, and was not skipped on purpose.
	Failed bool `json:"failed"`
}

// Complete reports whether all that should have been copied was.
func (s Summary) Complete() bool {
	return !slices.ContainsFunc(s.LeftOut, func(l LeftOut) bool { return l.Failed })
}

// checkFormat refuses the state directory of a newer release. A directory with no format file passes.
func checkFormat(dir string) error {
	if err := state.Home(dir).CheckFormat(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use the state in %s: %w", dir, err)
	}
	return nil
}

// names lists a directory, which need not exist.
func names(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var list []string
	for _, entry := range entries {
		list = append(list, entry.Name())
	}
	return list, err
}

// accessKeys lists the files of a state directory's access keys.
func accessKeys(home state.Home) ([]string, error) {
	list, err := names(filepath.Join(string(home), keysDir))
	return slices.DeleteFunc(list, func(name string) bool { return filepath.Ext(name) != ".json" }), err
}

// missing is true only if path certainly does not exist.
func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// lockServer keeps a server from starting in dir. It fails with state.ErrLocked if one runs.
func lockServer(dir string, lock func(dir string) (func() error, error)) (unlock func() error, err error) {
	// The file is created here so that root does not own it. The lock works without it, as on a read-only file system.
	if file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		if err := errors.Join(giveToOwner(dir, file.Chown), file.Close()); err != nil {
			return nil, err
		}
	}
	return lock(dir)
}
