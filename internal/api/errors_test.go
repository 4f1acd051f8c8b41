package api

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

func TestAFullMachineIsAWSsCapacityError(t *testing.T) {
	for _, name := range []string{"RunMicrovm", "ResumeMicrovm"} {
		got := errorFor(model.Operations()[name], fmt.Errorf("%w: 10 MiB", engine.ErrCapacity), "full")
		if got.name != "InsufficientCapacityException" || got.status != http.StatusInternalServerError {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// The public client cannot import control, so wire repeats these.
func TestWireAgreesWithControl(t *testing.T) {
	if wire.MaxForks != control.MaxForks || wire.NoSnapshots != control.NoSnapshots || wire.Terminated != control.Terminated {
		t.Error("a limit or an error's name differs")
	}
}
