package history

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/ledger"
)

func at(seconds int) time.Time { return time.Unix(int64(seconds), 0) }

func acknowledged(second int, call Call) Call {
	call.Began, call.Ended, call.Acknowledged = at(second), at(second).Add(time.Second/2), true
	return call
}

// then returns a longer chain. The link is the kind and the time.
func then(chain ledger.Chain, second int, kind ledger.Kind, id, note string) ledger.Chain {
	step := ledger.Step{Link: string(kind) + at(second).Format("04:05"), Kind: kind, ID: id, Note: note, At: at(second)}
	if len(chain) > 0 {
		step.OnDisk = chain[len(chain)-1].Link
	}
	return append(slices.Clone(chain), step)
}

var (
	started = then(nil, 10, ledger.Run, "a", "token")
	written = then(started, 20, ledger.Write, "a", "one")
	asleep  = then(written, 30, ledger.Suspend, "a", "")
	awake   = then(asleep, 50, ledger.Resume, "a", "")
)

// sound is a launch on w1, a write, a suspend, a resume on w2 and a write.
func sound() History {
	return History{
		Calls: []Call{
			acknowledged(5, Call{Op: Launch, ID: "a", Token: "token", Name: "name"}), acknowledged(20, Call{Op: Write, ID: "a", Note: "one"}),
			acknowledged(30, Call{Op: Suspend, ID: "a"}), acknowledged(35, Call{Op: Read, ID: "a", State: Suspended}),
			acknowledged(45, Call{Op: Resume, ID: "a"}), acknowledged(60, Call{Op: Write, ID: "a", Note: "two"}),
		},
		Chains:     []ledger.Chain{started, asleep, then(awake, 60, ledger.Write, "a", "two")},
		Placements: []Event{{"a", "w1", at(5)}, {"a", "w2", at(45)}},
		Final:      []Listed{{ID: "a", Token: "token", State: Running}},
	}
}

func (h *History) call(second int, call Call) { h.Calls = append(h.Calls, acknowledged(second, call)) }
func (h *History) see(chain ledger.Chain)     { h.Chains = append(h.Chains, chain) }
func (h *History) end(reason string)          { h.Final[0].State, h.Final[0].Reason = Terminated, reason }

func (h *History) crash(worker string, second int) {
	h.Outages = append(h.Outages, Outage{Worker: worker, Began: at(second), Ended: at(second + 1), Crash: true})
}

func (h *History) lose(worker string) {
	h.Outages, h.Losses = append(h.Outages, Outage{Worker: worker, Began: at(70), Ended: at(90)}), append(h.Losses, Event{Worker: worker, At: at(80)})
}

func (h *History) fork(second int, from ledger.Chain) {
	h.call(second, Call{Op: Fork, ID: "b", Parent: "a", Token: "fork"})
	h.Placements, h.Final = append(h.Placements, Event{"b", "w1", at(second)}), append(h.Final, Listed{ID: "b", State: Running})
	h.see(then(from, second+2, ledger.Run, "b", "fork"))
}

func TestCheck(t *testing.T) {
	earlyRun, earlyResume := then(nil, 6, ledger.Run, "a", "token"), then(asleep, 46, ledger.Resume, "a", "")
	for name, c := range map[string]struct {
		change func(*History)
		// want is empty for a history that is sound.
		want string
	}{
		"nothing amiss":     {func(*History) {}, ""},
		"a second run hook": {func(h *History) { h.see(earlyRun) }, "ran twice"},
		"a second resume":   {func(h *History) { h.see(earlyResume) }, "ran twice"},
		"a write undone":    {func(h *History) { h.see(then(started, 70, ledger.Write, "a", "three")) }, "went back"},
		"older files":       {func(h *History) { h.Chains[2][4].OnDisk = started[0].Link }, "files from another time"},
		"a stray write":     {func(h *History) { h.call(70, Call{Op: Write, ID: "a", Note: "three"}) }, "never had the write"},

		"a run hook cut short":   {func(h *History) { h.see(earlyRun); h.crash("w1", 8) }, ""},
		"a resume cut short":     {func(h *History) { h.see(earlyResume); h.crash("w2", 48) }, ""},
		"another worker's crash": {func(h *History) { h.see(earlyResume); h.crash("w1", 48) }, "ran twice"},
		"an earlier crash":       {func(h *History) { h.see(earlyResume); h.crash("w2", 40) }, "ran twice"},
		"a repeat elsewhere": {func(h *History) {
			h.see(earlyResume)
			h.crash("w2", 48)
			h.Placements = append(h.Placements, Event{"a", "w1", at(49)})
		}, "ran twice"},
		"a repeat after it served": {func(h *History) { h.see(then(earlyResume, 47, ledger.Write, "a", "x")); h.crash("w2", 48) }, "ran twice"},
		"a repeat after RUNNING": {func(h *History) {
			h.see(earlyResume)
			h.crash("w2", 48)
			h.call(47, Call{Op: Read, ID: "a", State: Running})
		}, "ran twice"},

		"a fork":                   {func(h *History) { h.fork(25, written) }, ""},
		"a fork while suspended":   {func(h *History) { h.fork(36, then(asleep, 37, ledger.Resume, "a", "")) }, ""},
		"a fork of an older state": {func(h *History) { h.fork(25, started) }, "lacks the write one"},
		"a fork that never ran": {func(h *History) {
			h.see(earlyResume)
			h.Calls = append(h.Calls, Call{Op: Fork, Parent: "a", Token: "fork"})
		}, ""},
		"a fork as an excuse":      {func(h *History) { h.see(earlyResume); h.fork(25, written) }, "ran twice"},
		"a fork of a second guest": {func(h *History) { h.fork(55, earlyResume) }, "ran twice"},

		"a launch forgotten":     {func(h *History) { h.Final = nil }, "is not listed"},
		"a token answered twice": {func(h *History) { h.call(70, Call{Op: Launch, ID: "b", Token: "token"}) }, "gave both"},
		"a token listed twice":   {func(h *History) { h.Final = append(h.Final, Listed{ID: "b", Token: "token"}) }, "gave both"},
		"a token run twice":      {func(h *History) { h.see(then(nil, 70, ledger.Run, "b", "token")) }, "gave both"},
		"a name given twice": {func(h *History) {
			h.call(70, Call{Op: Launch, ID: "b", Token: "other", Name: "name"})
			h.Final = append(h.Final, Listed{ID: "b", State: Running})
		}, "had the name"},

		"a termination":            {func(h *History) { h.call(70, Call{Op: Terminate, ID: "a"}); h.end(ByRequest) }, ""},
		"one with no answer":       {func(h *History) { h.Calls = append(h.Calls, Call{Op: Terminate, ID: "a"}); h.end(ByRequest) }, ""},
		"one that is undone":       {func(h *History) { h.call(70, Call{Op: Terminate, ID: "a"}) }, "alive after its end"},
		"one that nobody made":     {func(h *History) { h.end(ByRequest) }, "was not terminated"},
		"a failed launch that ran": {func(h *History) { h.end(NoWorker) }, "was not terminated"},
		"serving after the end": {func(h *History) {
			h.Calls = slices.Insert(h.Calls, 5, acknowledged(55, Call{Op: Read, ID: "a", State: Terminated}))
			h.end(ByRequest)
		}, "served after its end"},

		"a loss":                {func(h *History) { h.lose("w2"); h.end(WorkerLost) }, ""},
		"another worker's loss": {func(h *History) { h.lose("w1"); h.end(WorkerLost) }, "was not lost"},
		"a sound worker's loss": {func(h *History) { h.lose("w2"); h.end(WorkerLost); h.Outages = nil }, "was not lost"},
		"a loss while suspended": {func(h *History) {
			h.Calls = h.Calls[:4]
			h.lose("w2")
			h.end(WorkerLost)
		}, "did not stay suspended"},

		"a suspend forgotten":    {func(h *History) { h.call(70, Call{Op: Suspend, ID: "a"}) }, "should be SUSPENDED"},
		"a resume forgotten":     {func(h *History) { h.Final[0].State = Suspended }, "should be RUNNING"},
		"an extension forgotten": {func(h *History) { h.call(70, Call{Op: Extend, ID: "a", Deadline: at(900)}) }, "has the deadline"},
	} {
		h := sound()
		c.change(&h)
		if got := strings.Join(h.Check(), "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
