package rows

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
)

func newRow() Row {
	image := &engine.Image{Bundle: engine.Bundle{ID: "version"}}
	return New(engine.NewRecord(image, engine.Launch{}), image)
}

// world is one MicroVM among gateways and workers whose messages may be late, lost or out of order.
type world struct {
	t      *testing.T
	random *rand.Rand
	row    Row
	// inFlight are delivered in any order, or never.
	inFlight []func()
	stays    map[int64]*stay // by epoch
	// history has every guest that has run. Each must continue from the snapshot of the one before.
	history  []*stay
	sequence int64
	wasLost  bool
	asked    bool
}

// stay is what a worker knows of one epoch.
type stay struct {
	worker, from             string
	epoch                    int64
	arriving, disowned, held bool
	report                   protocol.Report
}

func (w *world) send(message func()) { w.inFlight = append(w.inFlight, message) }

func (w *world) offer() {
	worker := fmt.Sprint("w", w.random.IntN(3))
	if w.row.Assign(worker) != nil {
		return
	}
	s := &stay{worker: worker, from: w.row.Snapshot, epoch: w.row.Epoch}
	w.stays[s.epoch] = s
	w.send(func() {
		switch {
		case s.disowned, w.random.IntN(4) == 0:
			w.refuse(s)
		case s.from == "":
			w.run(s)
		default:
			s.arriving = true
			w.send(func() { w.claim(s) })
		}
	})
}

func (w *world) refuse(s *stay) {
	s.arriving = false
	w.send(func() {
		_ = w.row.Apply(s.worker, protocol.Report{Tenure: protocol.Tenure{Epoch: s.epoch}, Refusal: &protocol.Error{}})
	})
}

func (w *world) claim(s *stay) {
	err := w.row.Claim(s.worker, s.epoch)
	w.send(func() {
		if replyLost := w.random.IntN(4) == 0; err != nil || replyLost {
			w.refuse(s)
		} else {
			w.run(s)
		}
	})
}

func (w *world) run(s *stay) {
	if n := len(w.history); n > 0 && (s.from == "" || s.from != w.history[n-1].report.Snapshot) {
		w.t.Fatalf("epoch %d runs from %q, although epoch %d has not left in that", s.epoch, s.from, w.history[n-1].epoch)
	}
	s.arriving, s.held, w.history = false, true, append(w.history, s)
	w.tell(s, engine.Running, "")
}

func (w *world) tell(s *stay, state engine.State, snapshot string) {
	w.sequence++
	s.report = protocol.Report{Tenure: protocol.Tenure{Epoch: s.epoch}, Sequence: w.sequence, Status: engine.Status{State: state}, Snapshot: snapshot}
	s.report.Progress.Moving = snapshot != "" && w.random.IntN(2) == 0
	report := s.report
	w.send(func() {
		if _ = w.row.Apply(s.worker, report); w.row.Verdict(s.worker, report) == protocol.Forget {
			w.send(func() { s.held = false })
		}
	})
}

// settle is a gateway's question about the epoch that it has read.
func (w *world) settle(s *stay) {
	w.send(func() {
		if report := s.report; s.held {
			w.send(func() { _ = w.row.Apply(s.worker, report) })
		} else if !s.arriving {
			s.disowned = true
			w.send(func() { _ = w.row.Disown(s.worker, s.epoch) })
		}
	})
}

func (w *world) step() {
	s := w.stays[w.row.Epoch]
	switch roll := w.random.IntN(200); {
	case roll < 110 && len(w.inFlight) > 0:
		i := w.random.IntN(len(w.inFlight))
		message := w.inFlight[i]
		if w.inFlight = append(w.inFlight[:i], w.inFlight[i+1:]...); roll > 10 {
			message()
		}
	case roll < 135 || s == nil:
		w.offer()
	case roll < 150 && s.held && s.report.Snapshot == "":
		w.tell(s, engine.Suspending, fmt.Sprint("snapshot ", s.epoch))
	case roll < 165:
		w.settle(s)
	case roll < 172:
		w.send(func() { _ = w.row.Revoke(s.worker, s.epoch) })
	case roll < 190:
		_ = w.row.Wake(false)
	case roll < 197:
		_ = w.row.StaySuspended()
	case roll < 199:
		w.wasLost = w.wasLost || w.row.Worker == s.worker && !w.row.Revocable
		_ = w.row.Lose(s.worker)
	default:
		w.asked = true
		_ = w.row.Terminate()
	}
}

func TestNoOrderOfMessagesRunsAMicroVMTwiceOrLosesIt(t *testing.T) {
	moves := 0
	for seed := range uint64(3000) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), row: newRow(), stays: map[int64]*stay{}}
		for ended, i := false, 0; i < 300; i++ {
			w.step()
			if ended && w.row.Status.State.IsLive() {
				t.Fatalf("seed %d: it came back as %s", seed, w.row.Status.State)
			}
			if ended = !w.row.Status.State.IsLive(); ended && !w.wasLost && !w.asked {
				t.Fatalf("seed %d: it ended for no reason: %+v", seed, w.row.Status)
			}
		}
		moves += max(len(w.history)-1, 0)
	}
	if moves < 1000 {
		t.Errorf("only %d moves were tried", moves)
	}
}

func suspendedRow(t *testing.T, progress engine.StoredProgress, reason string) Row {
	row := newRow()
	testkit.Check(t, row.Assign("a"))
	testkit.Check(t, row.Apply("a", protocol.Report{
		Tenure: row.Tenure(), Sequence: 1, Status: engine.Status{State: engine.Suspending, Reason: reason}, Progress: progress, Snapshot: "snapshot",
	}))
	return row
}

func TestAResumeSurvivesTheLossOfItsWorkerUntilItIsClaimed(t *testing.T) {
	row := suspendedRow(t, engine.StoredProgress{Started: true}, "")
	testkit.Check(t, row.Wake(false))
	testkit.Check(t, row.Assign("b"))
	claimed := row
	testkit.Check(t, claimed.Claim("b", row.Epoch))

	testkit.Check(t, row.Lose("b"))
	if !row.WantsWorker() || row.Snapshot != "snapshot" || row.Claim("b", row.Epoch) == nil {
		t.Errorf("before its claim, it became %+v", row)
	}
	testkit.Check(t, claimed.Lose("b"))
	if claimed.Status.Reason != ReasonWorkerLost || claimed.Snapshot != "" {
		t.Errorf("after its claim, it became %+v", claimed)
	}
}

func TestRefusalsEndALaunchAndSuspendAResumeButNeverStopAMove(t *testing.T) {
	resume := suspendedRow(t, engine.StoredProgress{Started: true}, "")
	testkit.Check(t, resume.Wake(false))
	for want, row := range map[engine.State]Row{
		engine.Terminated: newRow(), engine.Suspended: resume, engine.Pending: suspendedRow(t, engine.StoredProgress{Started: true, Moving: true}, ""),
	} {
		for range maxRefusals {
			testkit.Check(t, row.Refused("It is full."))
		}
		if row.Status.State != want {
			t.Errorf("got %+v, want %s", row.Status, want)
		}
		testkit.Contains(t, row.Status.Reason, "It is full.")
	}
}

func TestAMoveThatNoWorkerCouldFinishStaysSuspended(t *testing.T) {
	row := suspendedRow(t, engine.StoredProgress{Started: true, Moving: true}, "")
	testkit.Check(t, row.RefusedForGood("A chunk is missing."))
	if row.Status.State != engine.Suspended || row.Snapshot == "" {
		t.Errorf("it became %+v", row)
	}
	testkit.Contains(t, row.Status.Reason, "A chunk is missing.")
}

// Its worker can neither run nor terminate it, and has no reason to upload it any more.
func TestATerminationEndsAMicroVMThatIsLeavingItsWorker(t *testing.T) {
	row := newRow()
	testkit.Check(t, row.Assign("a"))
	testkit.Check(t, row.Terminate())
	report := protocol.Report{Tenure: row.Tenure(), Sequence: 1, Status: engine.Status{State: engine.Suspending}, Progress: engine.StoredProgress{Leaving: true}}
	testkit.Check(t, row.Apply("a", report))
	if row.Status.State != engine.Terminated || row.Verdict("a", report) != protocol.Forget {
		t.Errorf("it became %+v", row.Status)
	}
}

func TestOnlyAMicroVMAtRestExpiresInTheDatabase(t *testing.T) {
	row := suspendedRow(t, engine.StoredProgress{Started: true}, "")
	if row.Expire() == nil || !row.dueAt().Equal(row.CurrentDeadline()) {
		t.Errorf("before its deadline it is %s, and due at %s", row.Status.State, row.dueAt())
	}
	row.Deadline = time.Now().Add(-time.Second)
	held := row
	testkit.Check(t, held.Wake(false))
	testkit.Check(t, held.Assign("b"))
	if held.Expire() == nil {
		t.Error("it expired although it has a worker")
	}
	testkit.Check(t, row.Expire())
	testkit.Contains(t, row.Status.Reason, "maximum lifetime")
}
