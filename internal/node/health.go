package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/observer"
)

const (
	// probeInterval spaces out the probes of the disk, since anyone may ask for one.
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
	// probeBytes is more than any change of a record needs.
	probeBytes = 256 << 10
	probeFile  = "health-probe"
	// failureMemory is how long a record that could not be stored counts against the server.
	failureMemory = 5 * time.Second
)

var errSlowProbe = fmt.Errorf("the disk has not finished a write in %s", probeTimeout)

// health finds out whether records can be stored. It is safe for concurrent use.
type health struct {
	// records is the path of their file.
	records  string
	reporter observer.Reporter
	// warnings are spaced out, since the engine tries a write again every second.
	warnings    rate.Sometimes
	lastFailure atomic.Pointer[failure]

	mu     sync.Mutex
	latest *probe
}

type failure struct {
	err error
	at  time.Time
}

type probe struct {
	began time.Time
	// done ends when the probe has, or has timed out. Its cause is the result, with context.Canceled for a success.
	done  context.Context
	ended atomic.Bool
}

func newHealth(records string, reporter observer.Reporter) *health {
	return &health{records: records, reporter: reporter, warnings: rate.Sometimes{Interval: 10 * time.Second}}
}

// Health fails if the node cannot store a change. It answers within a few seconds, whatever the disk does.
func (n *Node) Health() error {
	if n.Engine.IsClosed() {
		return engine.ErrClosed
	}
	return n.health.check()
}

// storeFailed takes the error of a write of the records.
func (h *health) storeFailed(err error) {
	h.lastFailure.Store(&failure{err, time.Now()})
	h.warnings.Do(func() { h.reporter.Warning(err.Error()) })
}

func (h *health) check() error {
	if last := h.lastFailure.Load(); last != nil && time.Since(last.at) < failureMemory {
		return last.err
	}
	latest := h.recentProbe()
	<-latest.done.Done()
	err := context.Cause(latest.done)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	h.warnings.Do(func() { h.reporter.Warning("/healthz fails: " + err.Error()) })
	return err
}

// recentProbe starts none while an earlier one is stuck.
func (h *health) recentProbe() *probe {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latest != nil && (!h.latest.ended.Load() || time.Since(h.latest.began) < probeInterval) {
		return h.latest
	}
	done, finish := context.WithCancelCause(context.Background())
	next := &probe{began: time.Now(), done: done}
	timeout := time.AfterFunc(probeTimeout, func() { finish(errSlowProbe) })
	go func() {
		defer timeout.Stop()
		err := h.probeDisk()
		next.ended.Store(true)
		finish(err)
	}()
	h.latest = next
	return next
}

func (h *health) probeDisk() error {
	if _, err := os.Stat(h.records); err != nil { // writes would go on, into a file that the next server cannot find
		return err
	}
	path, content := filepath.Join(filepath.Dir(h.records), probeFile), make([]byte, probeBytes)
	rand.Read(content) // so that no file system compresses it
	defer os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}
