package node

import (
	"errors"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/store"
)

// journal implements [engine.Journal]. It reports failures, since no caller waits for many of the writes.
type journal struct {
	store.Table[engine.Record]
	health *health
}

func (j journal) Put(records ...engine.Record) error {
	var entries []store.Entry[engine.Record]
	for _, record := range records {
		entries = append(entries, store.Entry[engine.Record]{Key: record.ID, Record: record})
	}
	err := j.PutAll(entries...)
	if err != nil {
		j.health.storeFailed(err)
	}
	return err
}

// adoptMicroVMs carries on from where the last server stopped, however that was.
func (p *Node) adoptMicroVMs(j journal) error {
	records, err := j.All()
	if err != nil {
		return err
	}
	var snapshots []string
	for _, dir := range p.Catalog.Dirs() {
		_, snapshot := Locate(catalog.Product{}, dir)
		snapshots = append(snapshots, snapshot.Dir)
	}
	err = p.Engine.Adopt(records, func(record engine.Record) (*engine.Version, error) {
		return p.Catalog.Loaded(record.ImageARN, record.ImageVersion)
	}, snapshots)
	if err != nil {
		p.options.Reporter.Warning(errors.Join(errors.New("could not clear up after the last server, and will try again next time"), err).Error())
	}
	return nil
}
