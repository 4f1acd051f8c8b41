//go:build unix

package cli

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/sandpit/sandpit/internal/util/detach"
)

// startWatchdog sees that this process's guests end even if it is killed, which they would otherwise outlive.
// A shell waits for that, since it starts far sooner than sandpit does. Without one, the next start of an engine ends them.
func startWatchdog() (dismiss func()) {
	self, err := os.Executable()
	if err != nil {
		return func() {}
	}
	cmd := exec.Command("/bin/sh", "-c", `read -r line || exec "$0" run --`+clearKilledFlag, self)
	detach.FromSignals(cmd)
	alive, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return func() {}
	}
	return func() {
		fmt.Fprintln(alive)
		_ = cmd.Wait() // it has nothing to report
	}
}
