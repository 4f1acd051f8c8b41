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
	reserveShare, mostReserveBytes = 10, 2 << 30
	// On a small file system, the floor under victims is an eighth of it.
	floorShare = 8
	// trespassBytes is what guests must add once the reserve is gone. Less is a few lines of their logs.
	trespassBytes = 16 << 20
	// fastestWrite, in bytes a second, sets how often the disk is measured.
	fastestWrite                = 1 << 30
	shortestPause, longestPause = 100 * time.Millisecond, 2 * time.Second
	// freeingTime is how long a file system may take to give back a victim's space.
	freeingTime = 5 * time.Second
)

// Layer is the writable layer of a guest in use.
type Layer struct {
	// Path names its file until Done is closed.
	Path string
	Done <-chan struct{}
	// Halted is true of a guest that is being saved or has been. It cannot write, and must outlast a failed snapshot.
	Halted func() bool
	// Kill must return when the guest has ended.
	Kill func(reason string)
}

// watchedLayer is a Layer with its sizes: now, and when guests were last free of blame.
type watchedLayer struct {
	Layer
	bytes, blameless int64
}

// DiskValve knows the layers on one file system. The zero value is ready for concurrent use.
type DiskValve struct {
	layers sync.Map // a set of *watchedLayer
	// allowance is the headroom when guests were last free of blame. If they add no more, others took the rest.
	allowance int64
}

// Add makes a guest a candidate until it ends. It is not blamed for what its layer holds already.
func (v *DiskValve) Add(layer Layer) {
	v.layers.Store(&watchedLayer{Layer: layer, blameless: allocatedBytes(layer.Path)}, nil)
}

// Relieve kills the guest with the largest layer whenever guests write into
// the reserve of dir's file system, until ctx ends. It kills none for
// what others write there, such as a snapshot that does not fit.
func (v *DiskValve) Relieve(ctx context.Context, dir string) {
	for ctx.Err() == nil {
		wait := longestPause
		layers := v.measureLayers() // first, or what is written in between would be forgiven twice
		if disk, err := measureDisk(dir); err == nil {
			victim, headroom := v.judge(disk, layers)
			if victim != nil {
				victim.Kill(fmt.Sprintf("the machine ran out of disk, and its %d MiB of files were the most that any running guest held", victim.bytes>>20))
				awaitFree(ctx, dir, disk.free+victim.bytes/2)
			}
			wait = min(max(time.Duration(headroom/(fastestWrite/1000))*time.Millisecond, shortestPause), longestPause)
		}
		bounded.Sleep(ctx, wait)
	}
}

// measureLayers also forgets those of guests that have ended.
func (v *DiskValve) measureLayers() (layers []*watchedLayer) {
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

// judge returns the layer to be rid of, if any, and what is free beyond the reserve.
func (v *DiskValve) judge(disk space, layers []*watchedLayer) (victim *watchedLayer, headroom int64) {
	var grown, added int64 // by all, and by those that run
	room, most := disk.free, min(leastVictimBytes, disk.size/floorShare)
	for _, layer := range layers {
		room += layer.bytes
		layer.blameless = min(layer.blameless, layer.bytes)
		grown += layer.bytes - layer.blameless
		if layer.Halted() {
			continue
		}
		added += layer.bytes - layer.blameless
		if layer.bytes > most {
			victim, most = layer, layer.bytes
		}
	}
	v.allowance = min(v.allowance, grown) // others have had the rest of it
	reserve := min(room/reserveShare, mostReserveBytes)
	headroom = disk.free - reserve
	// To help, its end must bring the reserve back, or at least double what is free.
	helps := victim != nil && most >= min(-headroom, disk.free)
	if headroom >= 0 {
		victim = nil
	} else if !helps || added-v.allowance < min(trespassBytes, reserve/2) {
		return nil, headroom
	}
	v.allowance = max(headroom, 0)
	for _, layer := range layers {
		layer.blameless = layer.bytes
	}
	return victim, headroom
}

// awaitFree keeps a second guest from being killed for space that is on its way back.
func awaitFree(ctx context.Context, dir string, bytes int64) {
	ctx, cancel := context.WithTimeout(ctx, freeingTime)
	defer cancel()
	for ctx.Err() == nil {
		if free, err := fsutil.Available(dir); err != nil || free >= bytes {
			return
		}
		bounded.Sleep(ctx, shortestPause)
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
