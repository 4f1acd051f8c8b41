package history

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/ledger"
)

// These are the reasons of MicroVMs that have ended. The last is only the beginning of one.
const (
	ByRequest  = "Success."
	WorkerLost = "The MicroVM was lost with the machine that it ran on."
	NoWorker   = "The launch failed, since no worker could take it."
)

// noticeTime is longer than the fleet takes to notice that an outage has ended.
const noticeTime = 10 * time.Second

func (h History) checkTokens() (broken []string) {
	made := map[string]string{}
	note := func(token, id string) {
		if other := made[token]; token != "" && other != "" && other != id {
			broken = append(broken, fmt.Sprintf("the client token %s gave both %s and %s", token, other, id))
		} else {
			made[token] = id
		}
	}
	for _, call := range h.Calls {
		if call.Acknowledged {
			note(call.Token, call.ID)
		}
	}
	for _, vm := range h.Final {
		note(vm.Token, vm.ID)
	}
	for _, chain := range h.Chains {
		if len(chain) > 0 {
			note(chain[0].Note, chain[0].ID)
		}
	}
	return broken
}

// checkNames looks for a MicroVM that was still alive after another had been given its name.
func (h History) checkNames() (broken []string) {
	var named []Call
	for _, call := range h.Calls {
		if call.Name != "" && call.Acknowledged && !slices.ContainsFunc(named, func(c Call) bool { return c.ID == call.ID }) {
			named = append(named, call)
		}
	}
	for _, a := range named {
		for _, b := range named {
			if a.ID != b.ID && a.Name == b.Name && h.isAliveAfter(a.ID, b.Ended) && h.isAliveAfter(b.ID, a.Ended) {
				broken = append(broken, fmt.Sprintf("%s and %s had the name %s at once", min(a.ID, b.ID), max(a.ID, b.ID), a.Name))
			}
		}
	}
	return broken
}

func isLive(state string) bool { return state != "" && state != Terminating && state != Terminated }

// isAliveAfter leaves out the reads of a gateway that may have had no database. That can only ask the worker, which may not have heard of the end.
func (h History) isAliveAfter(id string, at time.Time) bool {
	return slices.ContainsFunc(h.Final, func(vm Listed) bool { return vm.ID == id && isLive(vm.State) }) ||
		slices.ContainsFunc(h.callsOn(id), func(call Call) bool {
			return isLive(call.State) && call.Began.After(at) && !h.wasOut("", call.Began, call.Ended, noticeTime/5)
		})
}

func (h History) wasOut(worker string, from, to time.Time, slack time.Duration) bool {
	return slices.ContainsFunc(h.Outages, func(o Outage) bool { return o.Worker == worker && o.Began.Before(to) && o.Ended.Add(slack).After(from) })
}

// checkMicroVMs checks each one that a caller was told of.
func (h History) checkMicroVMs() (broken []string) {
	checked := map[string]bool{}
	for _, call := range h.Calls {
		if !call.Acknowledged || checked[call.ID] {
			continue
		}
		checked[call.ID] = true
		i := slices.IndexFunc(h.Final, func(vm Listed) bool { return vm.ID == call.ID })
		if i < 0 {
			broken = append(broken, call.ID+" was acknowledged, and is not listed")
			continue
		}
		vm, calls := h.Final[i], h.callsOn(call.ID)
		for _, check := range []func(Listed, []Call) string{h.checkStaysEnded, h.checkEnd, checkSurvival, checkState, checkDeadline} {
			if problem := check(vm, calls); problem != "" {
				broken = append(broken, fmt.Sprintf("%s, which is %s (%s), %s", vm.ID, vm.State, vm.Reason, problem))
			}
		}
	}
	return broken
}

func (h History) checkStaysEnded(vm Listed, calls []Call) string {
	for i, call := range calls {
		if (call.Op == Terminate && call.Acknowledged || call.State == Terminated) && h.isAliveAfter(vm.ID, call.Ended) {
			return "was alive after its end"
		}
		// A worker that was given up may not know it, but one that was asked has killed the guest by then.
		if call.State == Terminated && !h.wasGivenUp(vm.ID) && slices.ContainsFunc(calls[i:], func(c Call) bool { return c.Op == Write && c.Acknowledged }) {
			return "served after its end"
		}
	}
	return ""
}

func (h History) checkEnd(vm Listed, calls []Call) string {
	hasRun := func(chain ledger.Chain) bool {
		return slices.ContainsFunc(chain, func(step ledger.Step) bool { return step.ID == vm.ID })
	}
	switch {
	case isLive(vm.State):
	case vm.Reason == ByRequest && slices.ContainsFunc(calls, func(call Call) bool { return call.Op == Terminate }):
	case vm.Reason == WorkerLost && h.wasGivenUp(vm.ID):
	case strings.HasPrefix(vm.Reason, NoWorker) && !slices.ContainsFunc(h.Chains, hasRun):
	default:
		return "was not terminated, and its worker was not lost"
	}
	return ""
}

// wasGivenUp reports whether the fleet gave up the MicroVM's last worker, and that during an outage of the worker.
func (h History) wasGivenUp(id string) bool {
	var last Event
	for _, placement := range h.Placements {
		if placement.ID == id {
			last = placement
		}
	}
	return slices.ContainsFunc(h.Losses, func(loss Event) bool {
		return loss.Worker == last.Worker && loss.At.Add(noticeTime).After(last.At) && h.wasOut(loss.Worker, loss.At, loss.At, noticeTime)
	})
}

func (call Call) wakes() bool { return call.Op == Resume || call.Wakes }

// checkSurvival holds for a MicroVM that was seen suspended, if nothing can have woken it since.
func checkSurvival(vm Listed, calls []Call) string {
	asleep := false
	for _, call := range calls {
		if call.Op == Terminate || call.wakes() && !call.Acknowledged {
			return ""
		}
		asleep = call.State == Suspended || asleep && !call.wakes()
	}
	if asleep && vm.State != Suspended {
		return "did not stay suspended"
	}
	return ""
}

// checkState wants the last suspend or resume to have been done, or to say why not.
func checkState(vm Listed, calls []Call) string {
	want := Running
	for _, call := range calls {
		switch {
		case call.Op != Suspend && !call.wakes():
		case !call.Acknowledged:
			return ""
		case call.Op == Suspend:
			want = Suspended
		case call.Op == Resume:
			want = Running
		case want == Suspended: // a write may come before a suspend that is queued
			want = ""
		}
	}
	if isLive(vm.State) && want != "" && vm.State != want && vm.Reason == "" {
		return "should be " + want
	}
	return ""
}

func checkDeadline(vm Listed, calls []Call) string {
	want := vm.Deadline
	for _, call := range calls {
		if call.Op == Extend && !call.Acknowledged {
			return ""
		} else if call.Op == Extend {
			want = call.Deadline
		}
	}
	if isLive(vm.State) && (vm.Deadline.Before(want) || vm.Deadline.After(want) && !vm.Renews) {
		return fmt.Sprintf("has the deadline %s in place of %s", vm.Deadline, want)
	}
	return ""
}
