package node

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
)

// followInterval is how soon the monitor hears of an image that has changed and has printed nothing since.
const followInterval = 2 * time.Second

// follower keeps the monitor's settings in step with the catalog's images. `dev` gives those of its own sandboxes.
type follower struct {
	*Node
	// fresh holds the versions that have printed since the last regular look.
	fresh sync.Map

	mu sync.Mutex
	// keys, by image, are those of the settings that are in effect, and failed those of the last that could not be.
	keys, failed map[string]string
}

// follow must come before any MicroVM is adopted.
func (p *Node) follow(ctx context.Context) {
	p.follower = &follower{Node: p, keys: map[string]string{}, failed: map[string]string{}}
	p.follower.look()
	if err := p.Monitor.Recount(ctx); err != nil {
		p.options.Reporter.Warning("alarms start afresh, since the stored logs cannot be read: " + err.Error())
	}
	stop := make(chan struct{})
	var work sync.WaitGroup
	work.Go(func() {
		for ticks := time.Tick(followInterval); ; {
			select {
			case <-ticks:
				p.follower.fresh.Clear()
				p.follower.look()
			case <-stop:
				return
			}
		}
	})
	p.onClose(func() error {
		close(stop)
		work.Wait()
		return nil
	})
}

// before makes sure that a new version's first line meets its own filters.
func (f *follower) before(version *engine.Version) {
	if _, looked := f.fresh.Load(version); !looked {
		f.look()
		f.fresh.Store(version, true)
	}
}

func (f *follower) look() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.applyLocked(f.Catalog.Observed())
}

func (f *follower) applyLocked(images map[string]catalog.Observed) {
	for imageARN := range f.keys {
		if _, exists := images[imageARN]; !exists {
			f.Monitor.Forget(imageARN)
			delete(f.keys, imageARN)
		}
	}
	maps.DeleteFunc(f.failed, func(imageARN, key string) bool { return images[imageARN].Key != key })
	for imageARN, image := range images {
		if f.keys[imageARN] == image.Key {
			continue
		}
		settings, err := image.Read()
		if err == nil {
			_, err = f.Monitor.Watch(imageARN, imageARN, monitor.Settings(settings))
		}
		if err == nil {
			f.keys[imageARN] = image.Key
		} else if f.failed[imageARN] != image.Key {
			f.failed[imageARN] = image.Key
			f.options.Reporter.Warning(fmt.Sprintf("the filters and alarms of %s are not in effect, and will be tried again: %v", imageARN, err))
		}
	}
}
