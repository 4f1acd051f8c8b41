//go:build linux

package runstep

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"

	containerdoci "github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/continuity/fs"
	"github.com/moby/buildkit/executor/oci"
	"github.com/moby/sys/user"
)

const maxAccountFileBytes = 16 << 20

// withUser looks up a USER in the image. BuildKit's own lookup fails for a
// bare number in an image without /etc/passwd, and would open a device of that name.
func withUser(rootDir, name string) (containerdoci.SpecOpts, error) {
	passwd, passwdErr := readAccountFile(rootDir, "/etc/passwd")
	group, groupErr := readAccountFile(rootDir, "/etc/group")
	found, err := user.GetExecUser(name, nil, passwd, group)
	if err != nil {
		return nil, cmp.Or(passwdErr, groupErr, err)
	}
	var groups []uint32
	for _, gid := range found.Sgids {
		groups = append(groups, uint32(gid))
	}
	return oci.WithUIDGID(uint32(found.Uid), uint32(found.Gid), groups), nil
}

// readAccountFile treats anything but a plausible regular file as empty. Its error matters only if a name is then not found.
func readAccountFile(rootDir, name string) (io.Reader, error) {
	var content []byte
	var unusable error
	if path, err := fs.RootPath(rootDir, name); err == nil {
		switch info, err := os.Lstat(path); {
		case err != nil:
		case info.Mode().IsRegular() && info.Size() <= maxAccountFileBytes:
			content, _ = os.ReadFile(path)
		default:
			unusable = fmt.Errorf("the image's %s is not a regular file of at most %d MiB", name, maxAccountFileBytes>>20)
		}
	}
	return bytes.NewReader(content), unusable
}
