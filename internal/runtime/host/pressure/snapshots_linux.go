package pressure

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// reserveInterval spaces out the walks that size the reserve. Writing or removing a snapshot does not change it.
const reserveInterval = 10 * time.Second

// SnapshotRoom returns a function that measures the bytes that new snapshots under dir may take. They must leave a
// reserve, as guests must: a tenth of what is free and what dir holds, and at most 2 GiB.
func SnapshotRoom(dir string) func() int64 {
	var (
		mu      sync.Mutex
		reserve int64
		sizing  = rate.Sometimes{Interval: reserveInterval}
	)
	return func() int64 {
		disk, err := measureDisk(dir)
		if err != nil {
			return math.MaxInt64 // the write itself will say what is wrong
		}
		if disk.free/reserveShare >= maxReserveBytes {
			return disk.free - maxReserveBytes
		}
		mu.Lock()
		defer mu.Unlock()
		sizing.Do(func() {
			held, _ := fsutil.Size(dir) // as much as can be read
			reserve = min((disk.free+held)/reserveShare, maxReserveBytes)
		})
		return disk.free - reserve
	}
}

// Bytes is what the layer takes on disk now.
func (l Layer) Bytes() int64 { return allocatedBytes(l.Path) }
