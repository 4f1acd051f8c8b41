package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/ledger"
)

// clockSlack is more than a guest's clock differs from the host's.
const clockSlack = 100 * time.Millisecond

// node is a step in the tree that all the chains make together. The root is the image.
type node struct {
	ledger.Step
	parent *node
	next   []*node
}

// tree returns every node, each after its parent.
func (h History) tree() []*node {
	nodes := []*node{{}}
	for _, chain := range h.Chains {
		at := nodes[0]
		for _, step := range chain {
			i := slices.IndexFunc(at.next, func(n *node) bool { return n.Link == step.Link })
			if i < 0 {
				i, at.next = len(at.next), append(at.next, &node{Step: step, parent: at})
				nodes = append(nodes, at.next[i])
			}
			at = at.next[i]
		}
	}
	return nodes
}

// checkChains proves that no MicroVM ran twice: each has one run hook, and one line of steps from there.
func (h History) checkChains() (broken []string) {
	nodes := h.tree()
	runs := map[string][]*node{}
	for _, n := range nodes[1:] {
		if n.Kind == ledger.Run {
			runs[n.ID] = append(runs[n.ID], n)
		}
		if n.OnDisk != n.parent.Link {
			broken = append(broken, fmt.Sprintf("%s has files from another time than its memory: %q after the step %q", n.ID, n.OnDisk, n.parent.Link))
		}
	}
	for id, hooks := range runs {
		if hooks = h.withoutRepeats(hooks); len(hooks) > 1 {
			broken = append(broken, fmt.Sprintf("%s ran twice: it had the run hooks %s", id, describe(hooks)))
		}
	}
	unseenForks := h.unseenForks(runs)
	for _, n := range nodes[1:] {
		ways := h.withoutRepeats(slices.DeleteFunc(slices.Clone(n.next), h.isForks))
		// The copy of a suspended MicroVM gets the resume hook before it learns its id, and may end between the two.
		for i := len(ways) - 1; i >= 0 && len(ways) > 1 && unseenForks[n.ID] > 0; i-- {
			if ways[i].Kind == ledger.Resume && len(ways[i].next) == 0 {
				ways = slices.Delete(ways, i, i+1)
				unseenForks[n.ID]--
			}
		}
		if len(ways) > 1 {
			broken = append(broken, fmt.Sprintf("%s ran twice, or went back: after %s came %s", n.ID, describe([]*node{n}), describe(ways)))
		}
	}
	return append(broken, h.checkWrites(nodes, runs)...)
}

// isForks reports whether the step is one of a fork, and not of the MicroVM that it was copied from.
// The parent's own resume looks the same if it is forked at once, so the fork must have been placed before it.
func (h History) isForks(n *node) bool {
	return n.Kind == ledger.Run || n.Kind == ledger.Resume && len(n.next) > 0 && !slices.ContainsFunc(n.next, func(next *node) bool {
		return next.Kind != ledger.Run || h.placementAt(next.ID, n.At.Add(clockSlack)) == Event{}
	})
}

// unseenForks counts, by parent, the forks whose copies may have had a resume hook with no run hook after it.
func (h History) unseenForks(runs map[string][]*node) map[string]int {
	parents, counts := map[string]string{}, map[string]int{}
	for _, call := range h.Calls {
		if call.Op == Fork {
			parents[call.Token] = call.Parent
		}
	}
	for id, hooks := range runs {
		if !h.hadCrash(h.placementAt(id, hooks[0].At.Add(clockSlack)), hooks[0].At) {
			delete(parents, hooks[0].Note)
		}
	}
	for _, parent := range parents {
		counts[parent]++
	}
	return counts
}

// withoutRepeats leaves out the one repeat that sandpit allows: a worker that is killed while it starts a guest kills
// that guest, and starts again. The first must have done nothing but take its hook, and no caller have seen it run.
func (h History) withoutRepeats(steps []*node) []*node {
	return slices.DeleteFunc(slices.Clone(steps), func(first *node) bool {
		return len(first.next) == 0 && (first.Kind == ledger.Run || first.Kind == ledger.Resume) &&
			slices.ContainsFunc(steps, func(again *node) bool { return h.isRepeat(first, again) })
	})
}

func (h History) isRepeat(first, again *node) bool {
	placement := h.placementAt(first.ID, first.At.Add(clockSlack))
	if again.Kind != first.Kind || !again.At.After(first.At) || h.placementAt(first.ID, again.At.Add(clockSlack)) != placement {
		return false
	}
	seenRunning := slices.ContainsFunc(h.callsOn(first.ID), func(call Call) bool {
		return call.State == Running && call.Began.After(first.At) && call.Ended.Add(clockSlack).Before(again.At)
	})
	return !seenRunning && h.hadCrash(Event{Worker: placement.Worker, At: first.At}, again.At)
}

// hadCrash reports whether a worker crashed between an event on it and a later time.
func (h History) hadCrash(since Event, until time.Time) bool {
	return slices.ContainsFunc(h.Outages, func(o Outage) bool {
		return o.Crash && o.Worker == since.Worker && o.Ended.After(since.At) && o.Began.Before(until.Add(clockSlack))
	})
}

// checkWrites wants each write in its own MicroVM, and in the forks that were asked for after it was acknowledged.
func (h History) checkWrites(nodes []*node, runs map[string][]*node) (broken []string) {
	forkedAt := map[string]time.Time{}
	for _, call := range h.Calls {
		if call.Op == Write && call.Acknowledged && !slices.ContainsFunc(nodes, func(n *node) bool { return n.Note == call.Note && n.ID == call.ID }) {
			broken = append(broken, fmt.Sprintf("%s never had the write %s, which was acknowledged", call.ID, call.Note))
		}
		if _, isRetry := forkedAt[call.Token]; call.Op == Fork && !isRetry {
			forkedAt[call.Token] = call.Began
		}
		if call.Op != Fork || !call.Acknowledged {
			continue
		}
		for _, write := range h.callsOn(call.Parent) {
			if write.Op == Write && write.Acknowledged && write.Ended.Before(forkedAt[call.Token]) &&
				slices.ContainsFunc(runs[call.ID], func(run *node) bool { return !run.follows(write.Note) }) {
				broken = append(broken, fmt.Sprintf("the fork %s lacks the write %s of its parent", call.ID, write.Note))
			}
		}
	}
	return broken
}

func (n *node) follows(note string) bool {
	return n != nil && (n.Note == note || n.parent.follows(note))
}

func describe(steps []*node) (list []string) {
	for _, n := range steps {
		list = append(list, fmt.Sprintf("(%s %s at %s)", n.Kind, n.Link, n.At.Format(time.StampMilli)))
	}
	return list
}
