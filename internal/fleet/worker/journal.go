package worker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
)

// self is who the worker is. It is stored with its MicroVMs, so a worker that has lost those is a new one.
// Its JSON is a stored format.
type self struct {
	Secret      string `json:"secret"`
	Incarnation int64  `json:"incarnation"`
	// Key seals what the other records have of secrets.
	Key       seal.Key      `json:"key"`
	Fleet     string        `json:"fleet,omitempty"`
	LostAfter time.Duration `json:"lostAfter,omitempty"`
	// SilentSince is when its heartbeats stopped counting, or zero. It is stored, so that a restart gives no guest its network back.
	SilentSince time.Time `json:"silentSince,omitzero"`
}

// storedResident is a MicroVM with its stay. Its JSON is a stored format.
type storedResident struct {
	Record engine.Record `json:"record"`
	Terms  terms         `json:"terms"`
}

// journal is the engine's.
type journal struct {
	selves    store.Table[self]
	residents store.Table[storedResident]
	versions  store.Table[storedVersion]
	resident  func(id string) *resident
}

func newJournal(records *store.Store, resident func(id string) *resident) *journal {
	return &journal{store.TableOf[self](records, "worker"), store.TableOf[storedResident](records, "resident"), store.TableOf[storedVersion](records, "version"), resident}
}

func (j *journal) putSelf(s self) error { return j.selves.Put("self", s) }

// nextSelf begins an incarnation.
func (j *journal) nextSelf() (self, error) {
	stored, err := j.selves.All()
	if err != nil {
		return self{}, err
	}
	next := append(stored, self{Secret: rand.Text(), Key: seal.NewKey()})[0]
	next.Incarnation++
	return next, j.putSelf(next)
}

func (j *journal) Put(records ...engine.Record) error {
	var stored []storedResident
	for _, record := range records {
		if r := j.resident(record.ID); r != nil { // or else it has been forgotten
			stored = append(stored, storedResident{record, r.terms})
		}
	}
	return j.residents.PutAll(stored, func(s storedResident) string { return s.Record.ID })
}

func (j *journal) Delete(id string) error { return j.residents.Delete(id) }

// settings are what the engine stores as a launch's Sealed. The worker cannot open the fleet's own, but must report it.
// Its JSON is a stored format.
type settings struct {
	Private engine.Private `json:"private"`
	Sealed  engine.Sealed  `json:"sealed"`
}

func (w *Worker) sealSettings(s settings) engine.Sealed {
	if s.Private.IsZero() && s.Sealed.Data == nil {
		return engine.Sealed{}
	}
	plain, _ := json.Marshal(s) // a plain struct
	return engine.Sealed{Data: w.self.Key.Seal(plain, "launch")}
}

func (w *Worker) openSettings(sealed engine.Sealed) (s settings, err error) {
	if sealed.Data == nil {
		return s, nil
	}
	err = openJSON(w.self.Key, sealed.Data, "launch", &s)
	return s, err
}

func openJSON(key seal.Key, sealed []byte, context string, value any) error {
	plain, err := key.Open(sealed, context)
	if err != nil {
		return fmt.Errorf("the record of a %s is damaged: %w", context, err)
	}
	return json.Unmarshal(plain, value)
}

// adopt takes over from the last process, however that ended. It needs no gateway.
func (w *Worker) adopt(context.Context) (err error) {
	if w.self, err = w.journal.nextSelf(); err != nil {
		return err
	}
	w.cutOff.Store(w.self.mayBeGivenUp())
	stored, err := w.journal.residents.All()
	if err != nil {
		return err
	}
	if w.versions, err = openVersions(w.node, w.cache, w.journal.versions, w.self.Key, w.options.Log); err != nil {
		return err
	}
	var records []engine.Record
	unopened := map[string]error{}
	for _, s := range stored {
		settings, err := w.openSettings(s.Record.Launch.Sealed)
		s.Record.Launch.Private, unopened[s.Record.ID] = settings.Private, err
		records, w.residents[s.Record.ID] = append(records, s.Record), newResident(s.Record.ID, s.Terms)
	}
	err = errors.Join(w.clearUnfinished(), w.node.Engine.Adopt(records, func(record engine.Record) (*engine.Version, error) {
		if err := unopened[record.ID]; err != nil {
			return nil, err
		}
		return w.versions.hold(w.resident(record.ID).Version)
	}, w.versions.snapshotDirs()))
	if err != nil {
		w.options.Log.Warn("could not clear up after the last process, and will try again next time", "error", err)
	}
	for _, r := range w.allResidents() {
		vm := w.node.Engine.Get(r.id)
		r.holdsVersion = vm.Version.Bundle.ID != "" // one that had ended has only a placeholder
		w.settleIn(r, vm, nil)
	}
	return nil
}

// clearUnfinished removes the snapshots that were fetched for MicroVMs which never arrived. The bucket has them.
func (w *Worker) clearUnfinished() error {
	ids, _, err := w.node.Snapshots.ListSuspended()
	for _, id := range ids {
		if w.resident(id) == nil {
			err = errors.Join(err, w.node.Snapshots.Suspended(id).Remove())
		}
	}
	return errors.Join(err, w.node.Snapshots.RemoveUnfinished())
}
