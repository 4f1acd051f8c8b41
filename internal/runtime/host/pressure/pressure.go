// Package pressure ends a guest before the machine runs out of memory or disk.
package pressure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// fastestGrowth, in bytes a second, is more than a guest can allocate. It sets how often memory is measured.
	fastestGrowth = 2 << 30
	// leastVictimBytes spares guests that hold little, when it is something else that has filled the machine.
	leastVictimBytes = 256 << 20
	// overdraftBytes is what guests must add once the headroom is gone. Less is the ordinary stir of their heaps.
	overdraftBytes = 32 << 20
	// leastGrowthBytes is what one guest must add to count as growing, however many others stir with it.
	leastGrowthBytes = 8 << 20
	// swingBytes is how far a guest may shrink and grow back without that being growth.
	swingBytes = 32 << 20
	// A guest over leastVictimBytes is a hog if it has added hogGrowthBytes in its life, or holds hogRatio times what the grower does.
	hogGrowthBytes, hogRatio = 128 << 20, 8
	// remeasureBytes is how far the headroom moves before the guests are measured again, which takes time.
	remeasureBytes = 8 << 20
)

// KilledByLinux is the reason for a guest that Linux killed before a Valve could choose.
const KilledByLinux = "the machine ran out of memory, and Linux chose this guest to kill"

var errDropped = errors.New("the guest was ended while it was not in use, because this machine ran out of memory")

// A Candidate's states.
const (
	inUse = iota
	idle
	dropped
)

// Candidate is a guest that may be ended for its memory.
type Candidate struct {
	Bytes func() int64
	// Halted is true of a guest that is being saved or has been. What that takes is not its doing.
	Halted func() bool
	// Kill returns when the guest has ended.
	Kill func(reason string)

	state atomic.Int32
	// These are the Valve's: its size now, when it was first seen, and at its recent peak when guests were last free of blame.
	bytes, initial, blameless int64
	measured                  bool
}

// SetIdle marks a spare, or a guest that its snapshot can replace. Those are ended first.
func (c *Candidate) SetIdle() { c.state.CompareAndSwap(inUse, idle) }

// Claim undoes SetIdle. It fails if it comes too late.
func (c *Candidate) Claim() error {
	c.state.CompareAndSwap(idle, inUse)
	if c.state.Load() == dropped {
		return errDropped
	}
	return nil
}

func (c *Candidate) growth() int64 { return c.bytes - c.blameless }

func (c *Candidate) isHogBeside(grower *Candidate) bool {
	return c.bytes > leastVictimBytes && (c.bytes-c.initial >= hogGrowthBytes || c.bytes >= hogRatio*grower.bytes)
}

// kill gives up on a guest that is stuck, so that the rest stay watched.
func (c *Candidate) kill(reason string) {
	_ = bounded.Release(func() error {
		c.Kill(reason)
		return nil
	})
}

// Valve knows the guests that have not ended. The zero value is ready for concurrent use.
type Valve struct {
	guests sync.Map // a set of *Candidate
	// allowance is the headroom when guests were last free of blame. If they add no more, others took the rest.
	allowance int64
}

// Add watches a guest until remove is called.
func (v *Valve) Add(c *Candidate) (remove func()) {
	v.guests.Store(c, nil)
	return func() { v.guests.Delete(c) }
}

// Relieve frees memory whenever headroom is gone, until ctx ends. It ends the
// idle guests first, and then, while guests go on growing, the largest grower or hog.
//
// Sizes are ceilings that together exceed the machine. Left to Linux, the
// victim might be a neighbour, since it does not always count a guest's memory as its process's.
func (v *Valve) Relieve(ctx context.Context, headroom func() int64) {
	for ctx.Err() == nil {
		left := headroom()
		switch {
		case left < 0 && v.dropIdle():
			continue
		case left < 0:
			v.killForGrowth()
		case max(left-v.allowance, v.allowance-left) >= remeasureBytes:
			v.forgive(v.measure(), left)
		}
		timeToFill := time.Duration(left/(fastestGrowth/1000)) * time.Millisecond
		bounded.Sleep(ctx, min(max(timeToFill, 20*time.Millisecond), 2*time.Second))
	}
}

func (v *Valve) dropIdle() (found bool) {
	var killing sync.WaitGroup
	for key := range v.guests.Range {
		if c := key.(*Candidate); c.state.CompareAndSwap(idle, dropped) {
			found = true
			killing.Go(func() { c.kill("the machine ran out of memory, and this guest was not in use") })
		}
	}
	killing.Wait()
	return found
}

// measure returns the guests that run. None is blamed for what it held when it was first seen running.
func (v *Valve) measure() (running []*Candidate) {
	for key := range v.guests.Range {
		c := key.(*Candidate)
		if c.Halted() {
			c.measured = false
			continue
		}
		c.bytes = c.Bytes()
		if !c.measured {
			c.blameless, c.measured = c.bytes, true
		}
		c.initial = cmp.Or(c.initial, c.bytes)
		c.blameless = min(c.blameless, c.bytes+swingBytes)
		running = append(running, c)
	}
	return running
}

func (v *Valve) forgive(guests []*Candidate, headroom int64) {
	v.allowance = headroom
	for _, c := range guests {
		c.blameless = max(c.blameless, c.bytes)
	}
}

func (v *Valve) killForGrowth() {
	guests := v.measure()
	var held, grown, mostGrown int64
	for _, c := range guests {
		held, grown, mostGrown = held+c.bytes, grown+c.growth(), max(mostGrown, c.growth())
	}
	v.allowance = min(v.allowance, grown) // others have had the rest of it
	if held < leastVictimBytes || grown-v.allowance < overdraftBytes || mostGrown < leastGrowthBytes {
		return
	}
	var grower *Candidate
	for _, c := range guests {
		// A quiet guest stirs too, but far less than those that are to blame.
		if c.growth() >= max(mostGrown/2, leastGrowthBytes) && (grower == nil || c.bytes > grower.bytes) {
			grower = c
		}
	}
	victim, among := grower, "of any guest that was still growing"
	for _, c := range guests {
		if c.bytes > victim.bytes && c.isHogBeside(grower) {
			victim, among = c, "of any guest that had grown or was far larger than those growing"
		}
	}
	v.allowance = grown - victim.growth() // the rest keep their blame, but must add more before another is killed
	victim.kill(fmt.Sprintf("the machine ran out of memory, and its %d MiB were the most %s", victim.bytes>>20, among))
}
