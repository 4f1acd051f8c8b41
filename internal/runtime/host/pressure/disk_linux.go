package pressure

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// The reserve is a tenth of the room that guests have, which is what is free and what they hold.
	// A share of the disk's size would be gone from the start on a machine that is nearly full.
	reserveShare, maxReserveBytes = 10, 2 << 30
	// On a small file system, a victim need only hold an eighth of it, instead of minVictimBytes.
	floorShare = 8
	// diskGraceBytes is how much guests may write once the reserve is gone, before one is killed. It allows for their logs.
	diskGraceBytes = 16 << 20
	// maxWriteRate, in bytes a second, sets how often the disk is measured.
	maxWriteRate             = 1 << 30
	minInterval, maxInterval = 100 * time.Millisecond, 2 * time.Second
	// freeTimeout is how long a file system may take to give back a victim's space.
	freeTimeout = 5 * time.Second
)

// Layer is the writable layer of a guest in use.
type Layer struct {
	// Path names its file until Done is closed.
	Path string
	Done <-chan struct{}
	// Halted is true of a guest that is being saved or has been. It cannot write, and must survive a failed snapshot.
	Halted func() bool
	// Kill must return when the guest has ended.
	Kill func(reason string)
}

// watchedLayer is a Layer with its current size and its baseline. Only growth beyond the baseline counts against it.
type watchedLayer struct {
	Layer
	bytes, baseline int64
}

// DiskKiller kills a guest whose writes fill a file system. The zero value is ready for concurrent use.
type DiskKiller struct {
	layers sync.Map // a set of *watchedLayer
	// allowance is the headroom when the baselines were last reset. Guests that have added less than that did not cause a shortage.
	allowance int64
}

// Add makes a guest a candidate until it ends. Its layer's current size is its baseline.
func (v *DiskKiller) Add(layer Layer) {
	v.layers.Store(&watchedLayer{Layer: layer, baseline: allocatedBytes(layer.Path)}, nil)
}

// Run kills the guest with the largest layer whenever guests write into
// the reserve of dir's file system, until ctx ends. It kills none for
// what others write there, such as a snapshot that does not fit.
func (v *DiskKiller) Run(ctx context.Context, dir string) {
	for ctx.Err() == nil {
		wait := maxInterval
		layers := v.measureLayers() // before the disk, or a write in between would be in both the baseline and the allowance
		if disk, err := measureDisk(dir); err == nil {
			victim, headroom := v.chooseVictim(disk, layers)
			if victim != nil {
				victim.Kill(fmt.Sprintf("the machine ran out of disk, and its %d MiB of files were the most that any running guest held", victim.bytes>>20))
				awaitFree(ctx, dir, disk.free+victim.bytes/2)
			}
			wait = min(max(time.Duration(headroom/(maxWriteRate/1000))*time.Millisecond, minInterval), maxInterval)
		}
		bounded.Sleep(ctx, wait)
	}
}

// measureLayers also forgets those of guests that have ended.
func (v *DiskKiller) measureLayers() (layers []*watchedLayer) {
	for key := range v.layers.Range {
		layer := key.(*watchedLayer)
		layer.bytes = allocatedBytes(layer.Path)
		select {
		case <-layer.Done:
			v.layers.Delete(layer)
		default:
			layers = append(layers, layer)
		}
	}
	return layers
}

// chooseVictim returns the layer whose guest must be killed, if any, and what is free beyond the reserve.
func (v *DiskKiller) chooseVictim(disk space, layers []*watchedLayer) (victim *watchedLayer, headroom int64) {
	var grown, added int64 // by all, and by those that run
	room, most := disk.free, min(minVictimBytes, disk.size/floorShare)
	for _, layer := range layers {
		room += layer.bytes
		layer.baseline = min(layer.baseline, layer.bytes)
		grown += layer.bytes - layer.baseline
		if layer.Halted() {
			continue
		}
		added += layer.bytes - layer.baseline
		if layer.bytes > most {
			victim, most = layer, layer.bytes
		}
	}
	v.allowance = min(v.allowance, grown) // other programs have used the rest of it
	reserve := min(room/reserveShare, maxReserveBytes)
	headroom = disk.free - reserve
	// A kill helps only if it restores the reserve, or at least doubles the free space.
	helps := victim != nil && most >= min(-headroom, disk.free)
	if headroom >= 0 {
		victim = nil
	} else if !helps || added-v.allowance < min(diskGraceBytes, reserve/2) {
		return nil, headroom
	}
	v.allowance = max(headroom, 0)
	for _, layer := range layers {
		layer.baseline = layer.bytes
	}
	return victim, headroom
}

// awaitFree keeps a second guest from being killed for space that is on its way back.
func awaitFree(ctx context.Context, dir string, bytes int64) {
	ctx, cancel := context.WithTimeout(ctx, freeTimeout)
	defer cancel()
	for ctx.Err() == nil {
		if free, err := fsutil.Available(dir); err != nil || free >= bytes {
			return
		}
		bounded.Sleep(ctx, minInterval)
	}
}

// space is a file system's, in bytes.
type space struct{ size, free int64 }

func measureDisk(dir string) (space, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return space{int64(stat.Blocks) * stat.Bsize, int64(stat.Bavail) * stat.Bsize}, err
}

// allocatedBytes is zero for a file that is gone.
func allocatedBytes(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
}
