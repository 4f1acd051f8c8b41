package kept

import (
	"errors"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
)

// clearGuests ends the guests of a place, except those in keep, and says how many ran.
func clearGuests(dir string, keep []string) (ended int, err error) {
	sentries, gvisorErr := guestdir.ClearAll(filepath.Join(dir, "gvisor", "guests"), keep)
	machines, vmErr := guestdir.ClearAll(filepath.Join(dir, "vm"), keep)
	return sentries + machines, errors.Join(gvisorErr, vmErr)
}
