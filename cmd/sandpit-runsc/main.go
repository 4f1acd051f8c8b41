//go:build linux && patchedgvisor

// Command sandpit-runsc is gVisor's runsc, at the version that sandpit drives, with one more command: the sentry of a guest. It is a
// program of its own because every launch starts it, and a small program starts three times faster than sandpit does.
package main

import (
	"fmt"
	"os"

	"gvisor.dev/gvisor/runsc/cli/maincli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
)

func main() {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == abi.Command:
		err = sentry.Main(os.Args[2:])
	case os.Args[0] == sentryName:
		runSentry()
	case os.Args[0] == gvisorbinaries.ProcUmounter.Name:
		err = unmountOnRequest(os.Args[1:])
	default:
		maincli.Main()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
