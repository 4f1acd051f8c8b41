// Command gvisor runs a command in which Go's tools use the patched gVisor. From the top of the checkout:
//
//	go run ./tools/gvisor go build -o bin/ ./cmd/sandpit-runsc
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/gvisorpatch"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run only prepares the copy if it is given no command.
func run(command []string) error {
	checkout, err := os.Getwd()
	if err != nil {
		return err
	}
	if err := gvisorpatch.Prepare(context.Background(), "go", checkout); err != nil {
		return errors.Join(err, errors.New("gvisor/README.md says how to fix a patch"))
	}
	if len(command) == 0 {
		return nil
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), gvisorpatch.Env(checkout)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
