package api

import (
	"net/http"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/engine"
)

// Self returns the API as a MicroVM with egress.selfTerminate sees it: it may
// terminate itself, and nothing else. No signature is checked, since only that
// MicroVM's own link leads here.
func Self(vm *engine.MicroVM) http.Handler {
	deny := func(w http.ResponseWriter, _ *http.Request) {
		denial("A MicroVM may call only TerminateMicrovm, on its own id, " + vm.ID).write(w)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", deny)
	terminate := model.Operations()["TerminateMicrovm"]
	mux.HandleFunc(terminate.Method+" "+terminate.Path, func(w http.ResponseWriter, r *http.Request) {
		var input microVMInput
		if terminate.Decode(r, &input) != nil || input.ID != vm.ID {
			deny(w, r)
			return
		}
		// The reply goes first, since the guest's link ends with it.
		const body = "{}"
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		writeJSON(w, terminate.Status, empty{})
		_ = http.NewResponseController(w).Flush() // it is terminated all the same
		_ = vm.Terminate()                        // there is no one left to tell
	})
	return mux
}
