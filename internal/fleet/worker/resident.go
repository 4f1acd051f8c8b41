package worker

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// terms are what a MicroVM's offer said of its stay. Their JSON is a stored format.
type terms struct {
	Epoch int64 `json:"epoch"`
	// Version is the bundle of its image.
	Version string `json:"version"`
	HasRole bool   `json:"hasRole,omitempty"`
	Ticket  []byte `json:"ticket"`
}

// resident is a MicroVM from its offer until a gateway says that it may be forgotten.
type resident struct {
	id string
	terms
	// wanted ends to cut its arrival short.
	wanted context.Context
	unwant context.CancelFunc
	// arrived is closed once these are set: either refusal, or vm and deliverer.
	arrived      chan struct{}
	refusal      error
	vm           *engine.MicroVM
	deliverer    http.Handler
	holdsVersion bool

	forgetting sync.Once
	// movedAt is when the drain last tried to move it.
	movedAt time.Time
	// stirred is closed and replaced at each change. [Worker.mu] guards it.
	stirred chan struct{}

	mu sync.Mutex
	// latest is what its reports have said since the sequence changedAt. toldAt is that of the last to get a verdict.
	latest            protocol.Report
	changedAt, toldAt int64
	// snapshot is the bundle that it has left in. Until then, uploadErr is why it has not.
	snapshot  string
	uploading bool
	uploadErr error
	role      imds.Source
}

func newResident(id string, terms terms) *resident {
	r := &resident{id: id, terms: terms, arrived: make(chan struct{}), stirred: make(chan struct{})}
	r.wanted, r.unwant = context.WithCancel(context.Background())
	return r
}

func (r *resident) tenure() protocol.Tenure { return protocol.Tenure{ID: r.id, Epoch: r.Epoch} }

// awaitArrival reports false if the MicroVM will not be here, or ctx ends first. The resident may be nil.
func (r *resident) awaitArrival(ctx context.Context) bool {
	if r == nil {
		return false
	}
	select {
	case <-r.arrived:
		return r.vm != nil
	case <-ctx.Done():
		return false
	}
}

// resident returns nil for a MicroVM that is not here.
func (w *Worker) resident(id string) *resident {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.residents[id]
}

func (w *Worker) allResidents() []*resident {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.residents))
}

// noteChange has the resident reported soon. It may be nil.
func (w *Worker) noteChange(r *resident) {
	if r == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	close(r.stirred)
	r.stirred = make(chan struct{})
	w.changed[r] = struct{}{}
	bounded.Signal(w.unreported)
}

func (w *Worker) nextChange(r *resident) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return r.stirred
}

// forget ends a tenure that is over, and with it the guest, if there still is one. It returns when the id is free.
func (w *Worker) forget(r *resident) {
	r.forgetting.Do(func() {
		r.unwant()
		if r.awaitArrival(context.Background()) {
			if err := w.node.Engine.Forget(r.vm); err != nil && !w.node.Engine.IsClosed() {
				w.options.Log.Warn("the record of a MicroVM that has left could not be removed", "microvm", r.id, "error", err)
			}
		}
		if r.holdsVersion {
			w.versions.release(r.Version)
		}
		w.noteChange(r) // for those who wait on it
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.residents, r.id)
		delete(w.changed, r)
	})
}
