package integration

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

// count is what an app's count may be. An /add that had no answer may or may not have reached it.
type count struct{ least, most int }

// expected is what the model knows of one MicroVM, from the answers that callers have had.
type expected struct {
	microVM
	count count
	// fresh is set from a launch until its first answer. Until then, a fault that lasts may end it.
	fresh bool
	// terminated is an acknowledged call to terminate, and asked any such call.
	terminated, asked bool
}

type expectedImage struct {
	arn   string
	count count
}

// unansweredFork may have made all of its children, or none.
type unansweredFork struct {
	parent *expected
	fork   wire.Fork
	count  count
}

// model makes random calls of a site, several at once, and knows what must exist.
type model struct {
	*site
	random *rand.Rand
	calls  sync.WaitGroup
	made   int // names and client tokens

	mu       sync.Mutex
	microVMs []*expected
	images   []expectedImage
	forks    []unansweredFork
}

func TestRandomCallsAndFaultsLoseNothing(t *testing.T) {
	seeds, _ := strconv.ParseUint(os.Getenv("SANDPIT_SOAK_SEEDS"), 10, 64)
	for seed := range cmp.Or(seeds, 20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run(t, func(s *site) {
				m := &model{site: s, random: rand.New(rand.NewPCG(seed, 0))}
				m.images = []expectedImage{{arn: s.image("hooks", everyHook...)}, {arn: s.image("plain")}}
				for range 3 {
					for range 40 {
						m.step()
					}
					m.check()
				}
			})
		})
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (m *model) step() {
	m.mu.Lock()
	image := pick(m.random, m.images...)
	candidates := slices.DeleteFunc(slices.Clone(m.microVMs), func(vm *expected) bool { return vm.asked })
	m.mu.Unlock()

	switch n := m.random.IntN(100); {
	case n < 8 || len(candidates) == 0:
		m.begin(func(s *server) { m.launchOne(s, image) })
	case n < 72:
		m.callOne(pick(m.random, candidates...))
	case n < 80:
		m.injectFault()
	case n < 84:
		m.disk.set(pick(m.random, full, frozen))
	case n < 92:
		m.heal()
	case n < 97:
		m.crash()
	default:
		m.restart()
	}
	time.Sleep(pick(m.random, 0, 0, step/2, step, 2*step, time.Second, 5*time.Second))
}

// begin makes a call in the background. It goes to the present server, even if that is replaced meanwhile.
func (m *model) begin(call func(*server)) {
	s := m.server
	m.calls.Go(func() { call(s) })
	synctest.Wait()
}

// answered updates the model, and says whether the caller had a good answer. One from a server that has been killed never arrives.
func (m *model) answered(s *server, err error, update func(good bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	update(err == nil && !s.killed.Load())
}

func (m *model) callOne(vm *expected) {
	m.made++
	name := fmt.Sprint("n", m.made)
	switch m.random.IntN(12) {
	case 0, 1, 2:
		m.begin(func(s *server) { _ = s.suspend(vm.microVM) })
	case 3, 4:
		m.begin(func(s *server) { _ = s.resume(vm.microVM) })
	case 5, 6, 7:
		m.begin(func(s *server) { m.add(s, vm) })
	case 8, 9:
		fork := wire.Fork{Count: new(1 + m.random.IntN(3)), Suspended: m.random.IntN(2) == 0, ClientToken: name}
		m.begin(func(s *server) { m.forkOne(s, unansweredFork{vm, fork, m.countOf(vm)}) })
	case 10:
		m.begin(func(s *server) { m.saveOne(s, vm, name) })
	default:
		m.begin(func(s *server) {
			m.answered(s, nil, func(bool) { vm.asked = true })
			m.answered(s, s.terminate(vm.microVM), func(good bool) { vm.terminated = vm.terminated || good })
		})
	}
}

func (m *model) countOf(vm *expected) count {
	m.mu.Lock()
	defer m.mu.Unlock()
	return vm.count
}

func (m *model) launchOne(s *server, image expectedImage) {
	vm, err := s.launch(image.arn)
	m.answered(s, err, func(good bool) {
		if good {
			m.microVMs = append(m.microVMs, &expected{microVM: vm, count: image.count, fresh: true})
		}
	})
}

func (m *model) add(s *server, vm *expected) {
	before := m.countOf(vm)
	m.answered(s, nil, func(bool) { vm.count.most++ })
	got, err := s.request(vm.microVM, "/add")
	m.answered(s, err, func(good bool) {
		if !good {
			return
		}
		if got <= before.least || got > vm.count.most {
			m.t.Errorf("%s counted %d after %d, and at most %d were asked for", vm.ID, got, before.least, vm.count.most)
		}
		vm.count.least, vm.fresh = max(vm.count.least, got), false
	})
}

func (m *model) forkOne(s *server, call unansweredFork) {
	children, err := s.fork(call.parent.microVM, call.fork)
	m.answered(s, err, func(good bool) {
		if !good {
			m.forks = append(m.forks, call)
			return
		}
		if len(children) != *call.fork.Count {
			m.t.Errorf("a fork of %d gave %d children", *call.fork.Count, len(children))
		}
		for _, child := range children {
			m.microVMs = append(m.microVMs, &expected{microVM: child, count: count{call.count.least, call.parent.count.most}})
		}
	})
}

func (m *model) saveOne(s *server, vm *expected, name string) {
	before := m.countOf(vm)
	saved, err := s.save(vm.microVM, name)
	m.answered(s, err, func(good bool) {
		if good {
			m.images = append(m.images, expectedImage{saved.ImageARN, count{before.least, vm.count.most}})
		}
	})
}

func (m *model) injectFault() {
	fault := pick(m.random, failing, fake.Fault{Err: syscall.ENOSPC}, hanging, fake.Fault{Block: true}, fake.Fault{Cut: true})
	calls := []fake.Call{pick(m.random, fake.Calls...), pick(m.random, fake.Calls...), pick(m.random, fake.Restore, fake.Snapshot, fake.Continue)}
	if fault.Cut || fault.Block { // a hook that gets no answer, from a guest that does answer, is the app's fault
		calls = slices.DeleteFunc(calls, func(call fake.Call) bool { return call == fake.Dial })
	}
	m.runtime.Inject(fake.At(fault, calls...))
}

// check lets every fault pass, and compares the site with the model.
func (m *model) check() {
	m.heal()
	m.calls.Wait()
	time.Sleep(soon)
	unanswered := m.forks
	m.forks = nil
	for _, call := range unanswered { // a repeat must find all of the children, or make them
		m.forkOne(m.server, call)
	}
	m.forks = nil

	for _, vm := range m.microVMs {
		m.checkOne(vm)
	}
	time.Sleep(soon)
	var guests, snapshots int
	for _, vm := range m.engine.List() {
		switch state := vm.Status().State; state {
		case engine.Running:
			guests++
		case engine.Suspended:
			snapshots++
		case engine.Terminated:
		default:
			m.t.Fatalf("%s is stuck in %s\n%s", vm.ID, state, m.log())
		}
	}
	m.wantLeft(guests, snapshots)
}

func (m *model) checkOne(vm *expected) {
	now := testkit.Must(m.get(vm.microVM))(m.t)
	switch ended := now.State == engine.Terminated; {
	case vm.terminated && !ended:
		m.t.Fatalf("%s was terminated, and is %s", vm.ID, now.State)
	case ended && vm.asked, ended && vm.fresh && strings.HasPrefix(now.Reason, "Internal"):
		vm.asked, vm.terminated = true, true
		return
	}
	got, err := m.request(vm.microVM, "/")
	if err != nil || got < vm.count.least || got > vm.count.most {
		m.t.Fatalf("%s is %s (%s), and counts %d, want %+v: %v\n%s", vm.ID, now.State, now.Reason, got, vm.count, err, m.log())
	}
	vm.count, vm.fresh = count{got, got}, false
}
