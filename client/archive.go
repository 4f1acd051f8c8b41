package client

import (
	"context"
	"errors"
	"io"
	"net/url"
)

// OpenArchive streams a file or a tree as a tar archive, for a caller that chooses what to keep. Its entries begin with
// the path's last name, which may be ".". exclude is as in [CopyOptions].
//
// The MicroVM makes the archive, so trust neither its names and links, nor that it has left anything out.
func (vm *MicroVM) OpenArchive(ctx context.Context, path string, exclude ...string) (io.ReadCloser, error) {
	archive, err := vm.openQuery(ctx, "/archive", path, url.Values{"exclude": {joinExcludes(exclude)}})
	if errors.Is(err, ErrOldInit) { // the patterns only save it work
		return vm.openBody(ctx, "/archive", path)
	}
	return archive, err
}
