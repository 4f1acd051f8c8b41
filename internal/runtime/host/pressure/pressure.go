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
	// maxGrowthRate, in bytes a second, is more than a guest can allocate. It sets how often memory is measured.
	maxGrowthRate = 2 << 30
	// minVictimBytes spares guests that hold little, when it is something else that has filled the machine.
	minVictimBytes = 256 << 20
	// memoryGraceBytes is how much guests may grow once the headroom is gone, before one is killed. It allows for heaps that fluctuate.
	memoryGraceBytes = 32 << 20
	// minGrowthBytes is what one guest must add to count as growing, however many others fluctuate.
	minGrowthBytes = 8 << 20
	// jitterBytes is how far a guest may shrink and grow back without that being growth.
	jitterBytes = 32 << 20
	// A guest over minVictimBytes is a hog if it has added hogGrowthBytes in its life, or holds hogRatio times what the grower does.
	hogGrowthBytes, hogRatio = 128 << 20, 8
	// remeasureBytes is how far the headroom moves before the guests are measured again, which takes time.
	remeasureBytes = 8 << 20
)

// KilledByLinux is the reason for a guest that Linux killed before an OOMKiller could choose.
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
	// Halted is true of a guest that is being saved or has been. The memory that saving takes does not count against it.
	Halted func() bool
	// Kill returns when the guest has ended.
	Kill func(reason string)

	state atomic.Int32
	// The OOMKiller owns these. They are the current size, the first size seen, and the size beyond which growth counts.
	bytes, initial, baseline int64
	measured                 bool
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

func (c *Candidate) growth() int64 { return c.bytes - c.baseline }

func (c *Candidate) isHogComparedTo(grower *Candidate) bool {
	return c.bytes > minVictimBytes && (c.bytes-c.initial >= hogGrowthBytes || c.bytes >= hogRatio*grower.bytes)
}

// kill gives up on a guest that is stuck, so that the rest stay watched.
func (c *Candidate) kill(reason string) {
	bounded.WaitAtMost(bounded.ReleaseTimeout, func() { c.Kill(reason) })
}

// OOMKiller kills guests when the machine runs out of memory. The zero value is ready for concurrent use.
type OOMKiller struct {
	guests sync.Map // a set of *Candidate
	// allowance is the headroom when the baselines were last reset. Guests that have added less than that did not cause a shortage.
	allowance int64
}

// Add watches a guest until remove is called.
func (v *OOMKiller) Add(c *Candidate) (remove func()) {
	v.guests.Store(c, nil)
	return func() { v.guests.Delete(c) }
}

// Run frees memory whenever headroom is gone, until ctx ends. It ends the
// idle guests first, and then, while guests go on growing, the largest grower or hog.
//
// Guests' memory limits together exceed the machine's memory. Linux's own OOM killer might choose the
// wrong guest, since it does not always charge a guest's memory to its process.
func (v *OOMKiller) Run(ctx context.Context, headroom func() int64) {
	for ctx.Err() == nil {
		left := headroom()
		switch {
		case left < 0 && v.dropIdle():
			continue
		case left < 0:
			v.killForGrowth()
		case max(left-v.allowance, v.allowance-left) >= remeasureBytes:
			v.resetBaselines(v.measure(), left)
		}
		timeToFill := time.Duration(left/(maxGrowthRate/1000)) * time.Millisecond
		bounded.Sleep(ctx, min(max(timeToFill, 20*time.Millisecond), 2*time.Second))
	}
}

func (v *OOMKiller) dropIdle() (found bool) {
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

// measure returns the guests that run. A guest's baseline starts at its size when it is first seen running.
func (v *OOMKiller) measure() (running []*Candidate) {
	for key := range v.guests.Range {
		c := key.(*Candidate)
		if c.Halted() {
			c.measured = false
			continue
		}
		c.bytes = c.Bytes()
		if !c.measured {
			c.baseline, c.measured = c.bytes, true
		}
		c.initial = cmp.Or(c.initial, c.bytes)
		c.baseline = min(c.baseline, c.bytes+jitterBytes)
		running = append(running, c)
	}
	return running
}

func (v *OOMKiller) resetBaselines(guests []*Candidate, headroom int64) {
	v.allowance = headroom
	for _, c := range guests {
		c.baseline = max(c.baseline, c.bytes)
	}
}

func (v *OOMKiller) killForGrowth() {
	guests := v.measure()
	var held, grown, maxGrowth int64
	for _, c := range guests {
		held, grown, maxGrowth = held+c.bytes, grown+c.growth(), max(maxGrowth, c.growth())
	}
	v.allowance = min(v.allowance, grown) // other programs have used the rest of it
	if held < minVictimBytes || grown-v.allowance < memoryGraceBytes || maxGrowth < minGrowthBytes {
		return
	}
	var grower *Candidate
	for _, c := range guests {
		// A quiet guest fluctuates too, but far less than those that caused the shortage.
		if c.growth() >= max(maxGrowth/2, minGrowthBytes) && (grower == nil || c.bytes > grower.bytes) {
			grower = c
		}
	}
	victim, among := grower, "of any guest that was still growing"
	for _, c := range guests {
		if c.bytes > victim.bytes && c.isHogComparedTo(grower) {
			victim, among = c, "of any guest that had grown or was far larger than those growing"
		}
	}
	v.allowance = grown - victim.growth() // the others' growth still counts, but they must add more before another is killed
	victim.kill(fmt.Sprintf("the machine ran out of memory, and its %d MiB were the most %s", victim.bytes>>20, among))
}
