//go:build linux && !patchedgvisor

// Command sandpit-runsc, as a plain `go build` or `go install` makes it, is a placeholder:
// neither can patch gVisor. sandpit recognises it, and builds the real one on first use.
package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "This sandpit-runsc is a placeholder. sandpit builds the real one when it first needs it; `make build` does so now.")
	os.Exit(1)
}
