package kept

import (
	"cmp"
	"errors"
	"sync"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
)

// record is a stored format.
type record struct {
	engine.Record
	// KeptVersion is from [catalog.Catalog.Keep]. If it is empty, the MicroVM's image is in the catalog.
	KeptVersion string `json:"keptVersion,omitempty"`
}

// Journal implements [engine.Journal] for a place. It stores only the MicroVMs that it has been
// told to Add, and only until they end. So the others never wait for the disk.
type Journal struct {
	place     *Place
	table     store.Table[record]
	snapshots *snapshot.Store
	// catalog is set by Adopt.
	catalog *catalog.Catalog

	mu sync.Mutex
	// latest has each MicroVM's last record, by id. That of a new one has no ID until it has been stored.
	latest map[string]record
	// names counts the MicroVMs of each name, since one may be ending while the next begins.
	names map[string]int
	// found are the records of the last process, oldest first.
	found []engine.Record
}

// OpenJournal reads a place's records, and removes what the last process has left that nothing needs. It comes before the catalog is opened.
func (p *Place) OpenJournal(records *store.Store, snapshots *snapshot.Store, warn func(string)) (*Journal, error) {
	j := &Journal{
		place: p, table: store.TableOf[record](records, engine.RecordKind), snapshots: snapshots, latest: map[string]record{}, names: map[string]int{},
	}
	all, err := j.table.All()
	if err != nil {
		return nil, err
	}
	var versions []string
	names := map[string]bool{}
	for _, r := range all {
		j.latest[r.ID], j.found, versions = r, append(j.found, r.Record), append(versions, r.KeptVersion)
		j.names[r.Launch.Name]++
		names[r.Launch.Name] = true
	}
	if err := errors.Join(catalog.DropUnneeded(records, snapshots, j.found, versions), p.named().set(names)); err != nil {
		warn("could not clear up after the last `sandpit dev`, and will try again next time: " + err.Error())
	}
	return j, nil
}

// Adopt gives an engine the MicroVMs of the last process, however it stopped.
func (j *Journal) Adopt(e *engine.Engine, c *catalog.Catalog) error {
	j.catalog = c
	saves := map[string]bool{}
	for _, image := range c.AllImages() {
		if image.Lasting() {
			saves[image.Name] = true
		}
	}
	found := j.found
	j.found = nil
	unopened := c.OpenLaunches(found)
	return errors.Join(j.place.saved().set(saves), e.Adopt(found, func(r engine.Record) (*engine.Version, error) {
		version, err := j.versionOf(r)
		return version, cmp.Or(err, unopened[r.ID])
	}, c.SnapshotDirs()))
}

func (j *Journal) versionOf(r engine.Record) (*engine.Version, error) {
	if stored, _ := j.get(r.ID); stored.KeptVersion != "" {
		return j.catalog.LoadKept(stored.KeptVersion)
	}
	return j.catalog.Loaded(r.ImageARN, r.ImageVersion)
}

// Add keeps the version of a new MicroVM, before its first record. It does nothing for one that has been adopted.
func (j *Journal) Add(vm *engine.MicroVM) error {
	if _, known := j.get(vm.ID); known {
		return nil
	}
	version, err := j.catalog.Keep(vm.Version)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.latest[vm.ID] = record{KeptVersion: version}
	vm.AfterDone(func() {
		if last, known := j.get(vm.ID); known && last.ID == "" { // its launch was refused
			j.forget(vm.ID)
		}
	})
	return nil
}

func (j *Journal) get(id string) (record, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	last, known := j.latest[id]
	return last, known
}

func (j *Journal) Put(records ...engine.Record) error {
	var changed []record
	for _, r := range records {
		switch last, known := j.get(r.ID); {
		case !known:
		case r.Status.State == engine.Terminated: // the engine stores such a record by itself
			return j.Delete(r.ID)
		default:
			changed = append(changed, record{r, last.KeptVersion})
		}
	}
	if err := j.table.PutAll(changed, func(r record) string { return r.ID }); err != nil {
		return err
	}
	for _, r := range changed {
		// If these fail, a power cut has no snapshot to fall back on, or the space is freed at the MicroVM's end.
		switch before := j.remember(r); {
		case before.NamesSnapshot() && r.Progress.Guest != "":
			_ = j.snapshots.KeepAsPrevious(r.ID)
		case !before.NamesSnapshot() && r.NamesSnapshot():
			_ = j.snapshots.Previous(r.ID).Remove()
		}
	}
	return nil
}

func (j *Journal) remember(r record) (before record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	before, j.latest[r.ID] = j.latest[r.ID], r
	if before.ID == "" {
		j.names[r.Launch.Name]++
		_ = j.place.named().add(r.Launch.Name) // the next user of the place tries again
	}
	return before
}

func (j *Journal) Delete(id string) error {
	if _, known := j.get(id); !known {
		return nil
	}
	if err := errors.Join(j.snapshots.Previous(id).Remove(), j.table.Delete(id)); err != nil {
		return err
	}
	j.forget(id)
	return nil
}

func (j *Journal) forget(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	last := j.latest[id]
	delete(j.latest, id)
	if last.KeptVersion != "" {
		j.catalog.Release(last.KeptVersion)
	}
	if last.ID == "" {
		return
	}
	name := last.Launch.Name
	if j.names[name]--; j.names[name] == 0 {
		delete(j.names, name)
		j.place.named().remove(name)
	}
}
