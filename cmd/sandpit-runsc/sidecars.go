//go:build linux && patchedgvisor

package main

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

// gVisor runs these parts as separate programs. Here this program plays them: see gvisor/patches/sidecars.patch.

// sentryName is the program name under which runsc starts the sentry of a RUN step.
const sentryName = "runsc-sandbox"

// firstPassedFD is the descriptor that each part is started with.
const firstPassedFD = 3

func runSentry() {
	// runsc passes the sentry's executable as a descriptor, which the sentry must not keep. After the sentry has
	// re-executed itself, that number may be another file, so the file is checked first.
	var passed, self unix.Stat_t
	if unix.Fstat(firstPassedFD, &passed) == nil && unix.Stat("/proc/self/exe", &self) == nil && passed.Dev == self.Dev && passed.Ino == self.Ino {
		unix.Close(firstPassedFD)
	}
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

// unmountOnRequest waits for a byte from a parent that will by then have given up the right to unmount.
func unmountOnRequest(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("one directory to unmount is expected, not %q", args)
	}
	if _, err := io.ReadFull(os.NewFile(firstPassedFD, "request"), make([]byte, 1)); err != nil {
		return fmt.Errorf("waiting to unmount %s: %w", args[0], err)
	}
	return os.NewSyscallError("umount", unix.Unmount(args[0], unix.MNT_DETACH))
}
