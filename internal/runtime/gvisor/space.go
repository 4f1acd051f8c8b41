//go:build linux

package gvisor

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// slackBytes is more than a guest's directory needs beside its writable layer.
const slackBytes = 16 << 20

// layer is a file with no name, which only the sentry holds.
func (g *Guest) layer() pressure.Layer {
	return pressure.Layer{Path: g.sentry.Path(fmt.Sprint("fd/", abi.ScratchFD)), Done: g.sentry.Done(), Halted: g.halted.Load, Kill: g.killFor}
}

func (g *Guest) SnapshotBytes() int64 {
	own := g.MemoryBytes() + g.layer().Bytes()
	if !g.config.Layered {
		return 2 * own // writeUnlayered copies it
	}
	return own
}

// explainIfDiskFull makes a failed restore match ENOSPC if the disk may have had no room
// for the snapshot's writable layer. gVisor calls that only an "I/O error".
func (r *Runtime) explainIfDiskFull(failure error, m manifest.Manifest[guestConfig]) error {
	needed := int64(slackBytes)
	if r.noSharing || !m.Config.Layered {
		needed += m.Bytes()
	}
	free, err := fsutil.Available(guestsDir(r.dir))
	if errors.Is(failure, unix.ENOSPC) || err != nil || free >= needed {
		return failure
	}
	return fmt.Errorf("%w\nThe likely cause is %w: free some under %s", failure, unix.ENOSPC, r.dir)
}
