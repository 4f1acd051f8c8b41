//go:build linux

package qemu

import (
	"sync"
	"time"
)

// counterKHz measures the host's time-stamp counter, which an emulated machine reads as its own.
var counterKHz = sync.OnceValue(func() int64 {
	began, first := readClockAndCounter()
	time.Sleep(20 * time.Millisecond)
	ended, last := readClockAndCounter()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
})

// readClockAndCounter keeps the best of several readings, since any one may be interrupted.
func readClockAndCounter() (at time.Time, count uint64) {
	least := time.Hour
	for range 16 {
		before, reading := time.Now(), counter()
		if took := time.Since(before); took < least {
			least, at, count = took, before.Add(took/2), reading
		}
	}
	return at, count
}
