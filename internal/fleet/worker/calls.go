package worker

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// awaitTime is the longest that a call waits for a MicroVM's next state.
const awaitTime = 3 * time.Second

func (w *Worker) act(ctx context.Context, _ identity.Peer, call protocol.Call) (answer protocol.Answer, _ error) {
	r := w.residentOf(call)
	switch {
	case r == nil:
		return protocol.Answer{Absent: true}, nil
	case call.Action == protocol.Describe:
		w.awaitOtherState(ctx, r, call.Await)
	case call.Action == protocol.Terminate:
		r.unwant()
		fallthrough
	default:
		err := engine.ErrMoved
		if r.awaitArrival(ctx) {
			err = w.perform(ctx, r.vm, call, &answer)
		}
		answer.Error = protocol.ErrorOf(err)
	}
	answer.Report = w.reportOf(r)
	return answer, nil
}

func (w *Worker) residentOf(call protocol.Call) *resident {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.residents[call.ID]; r != nil && r.Epoch == call.Epoch {
		return r
	}
	if call.Settle {
		w.disowned[call.Tenure] = struct{}{}
	}
	return nil
}

func (w *Worker) awaitOtherState(ctx context.Context, r *resident, state engine.State) {
	ctx, cancel := context.WithTimeout(ctx, awaitTime)
	defer cancel()
	for state != "" && ctx.Err() == nil {
		changed := w.nextChange(r)
		if report := w.reportOf(r); report != nil && (report.Status.State != state || report.Snapshot != "") {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (w *Worker) perform(ctx context.Context, vm *engine.MicroVM, call protocol.Call, answer *protocol.Answer) (err error) {
	switch call.Action {
	case protocol.Suspend:
		return vm.Suspend()
	case protocol.Resume:
		return vm.Resume()
	case protocol.Terminate:
		return vm.Terminate()
	case protocol.SetDeadline:
		return vm.SetDeadline(call.Deadline)
	case protocol.ChangePrivate:
		return vm.ChangePrivate(ctx, call.Private, w.sealSettings(settings{call.Private, call.Sealed}))
	case protocol.Copy:
		answer.Snapshot, answer.OwesResume, err = w.copyOut(ctx, vm)
	case protocol.Admit:
		return vm.Admit(ctx)
	case protocol.Touch:
		vm.Touch()
	case protocol.Sample:
		answer.Samples, err = vm.Samples(ctx, call.MaxAge)
	default:
		return fault.Unavailable.Errorf("The MicroVM's worker is too old for this call (%s). Finish the fleet's upgrade.", call.Action)
	}
	return err
}
