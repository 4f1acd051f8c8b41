package pressure

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// machine has 1,000 MiB for its guests and for other programs.
type machine struct {
	killer OOMKiller

	mu     sync.Mutex
	mib    map[string]int64
	killed []string
}

func (m *machine) add(name string, mib int64, halted bool) *Candidate {
	m.mib[name] = mib
	c := &Candidate{Halted: func() bool { return halted }}
	remove := m.killer.Add(c)
	c.Bytes = func() int64 {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.mib[name] << 20
	}
	c.Kill = func(string) {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.mib, name)
		m.killed = append(m.killed, name)
		remove()
	}
	return c
}

func (m *machine) headroom() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	left := int64(1000)
	for _, mib := range m.mib {
		left -= mib
	}
	return left << 20
}

// grow adds to each user of memory in 100 steps, and stops at the first kill.
func (m *machine) grow(mib map[string]int64) {
	for step := range int64(100) {
		m.mu.Lock()
		for name, total := range mib {
			if len(m.killed) == 0 {
				m.mib[name] += total*(step+1)/100 - total*step/100
			}
		}
		m.mu.Unlock()
		time.Sleep(50 * time.Millisecond)
	}
}

func TestOOMKillerChoosesWhoGrew(t *testing.T) {
	type sizes = map[string]int64
	for name, c := range map[string]struct {
		guests sizes
		growth []sizes
		want   []string
	}{
		"small guests that grow":                 {sizes{"quiet": 250, "a": 20, "b": 10, "c": 10, "d": 10}, []sizes{{"a": 200, "b": 200, "c": 200, "d": 200}}, []string{"a"}},
		"a large neighbour that only fluctuates": {sizes{"quiet": 800, "a": 10}, []sizes{{"a": 250, "quiet": 20}}, []string{"a"}},
		"a small neighbour that grew before":     {sizes{"quiet": 10, "a": 10}, []sizes{{"quiet": 240}, {"other": 600}, {"a": 200}}, []string{"a"}},
		"a large guest that grew before":         {sizes{"hog": 10, "a": 10}, []sizes{{"hog": 800}, {"a": 250}}, []string{"hog"}},
		"a guest that took nearly all":           {sizes{"hog": 10, "a": 20}, []sizes{{"hog": 965}, {"a": 45}}, []string{"hog"}},
		"a guest that always held nearly all":    {sizes{"hog": 975, "a": 20}, []sizes{{"a": 45}}, []string{"hog"}},
		"a guest that shrank and grows again":    {sizes{"a": 600}, []sizes{{"other": 1000}, {"a": -500}, {"a": 300}}, []string{"a"}},
		"another program":                        {sizes{"a": 400, "b": 300}, []sizes{{"other": 400}, {"a": 10, "b": 10}}, nil},
		"another program after a guest":          {sizes{"a": 10}, []sizes{{"a": 900}, {"other": 200}}, nil},
		"another program, and little to gain":    {sizes{"a": 10}, []sizes{{"other": 1000}, {"a": 100}}, nil},
		"a guest after another program":          {sizes{"a": 200, "quiet": 300}, []sizes{{"other": 510}, {"a": 100}}, []string{"a"}},
		"a snapshot":                             {sizes{"halted": 500, "quiet": 400}, []sizes{{"halted": 200}}, nil},
		"a spare":                                {sizes{"spare": 100, "a": 800}, []sizes{{"a": 200}}, []string{"spare"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &machine{mib: sizes{}}
				for name, mib := range c.guests {
					if guest := m.add(name, mib, name == "halted"); name == "spare" {
						guest.SetIdle()
					}
				}
				go m.killer.Run(t.Context(), m.headroom)
				for _, mib := range c.growth {
					m.grow(mib)
				}
				synctest.Wait()
				if !slices.Equal(m.killed, c.want) {
					t.Errorf("killed %v, want %v", m.killed, c.want)
				}
			})
		})
	}
}

func TestHeapsThatSwingAreNotGrowth(t *testing.T) {
	for _, c := range []struct{ first, second int64 }{{30, 26}, {26, 30}, {40, 20}} {
		for _, phases := range []int{1, 2} {
			synctest.Test(t, func(t *testing.T) {
				m := &machine{mib: map[string]int64{}}
				for guest := range 20 {
					m.add(strconv.Itoa(guest), c.first, false)
				}
				go m.killer.Run(t.Context(), m.headroom)
				m.grow(map[string]int64{"other": 700})
				for step := range 20 {
					m.mu.Lock()
					for guest := range 20 {
						m.mib[strconv.Itoa(guest)] = []int64{c.first, c.second}[(step+guest%phases)%2]
					}
					m.mu.Unlock()
					time.Sleep(time.Second)
				}
				synctest.Wait()
				if len(m.killed) > 0 {
					t.Errorf("%v in %d phases: killed %v", c, phases, m.killed)
				}
			})
		}
	}
}

func TestIdleGuestIsEitherClaimedOrDropped(t *testing.T) {
	m := &machine{mib: map[string]int64{}}
	early, late := m.add("early", 1, false), m.add("late", 1, false)
	early.SetIdle()
	late.SetIdle()
	earlyErr := early.Claim()
	m.killer.dropIdle()
	if lateErr := late.Claim(); earlyErr != nil || lateErr == nil || !slices.Equal(m.killed, []string{"late"}) {
		t.Errorf("the claims gave %v and %v, and %v were killed", earlyErr, lateErr, m.killed)
	}
}
