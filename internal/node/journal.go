package node

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/store"
)

// journal implements [engine.Journal]. It reports failures, since no caller waits for many of the writes.
type journal struct {
	store.Table[engine.Record]
	health *health
}

func (n *Node) journal() journal {
	return journal{store.TableOf[engine.Record](n.records, engine.RecordKind), n.health}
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

// adoptMicroVMs takes over those of the last server, however it stopped.
func (n *Node) adoptMicroVMs(context.Context) error {
	if !n.options.Hosted {
		return nil
	}
	records, err := n.journal().All()
	if err != nil {
		return err
	}
	err = n.Engine.Adopt(records, func(record engine.Record) (*engine.Version, error) {
		return n.Catalog.Loaded(record.ImageARN, record.ImageVersion)
	}, n.Catalog.SnapshotDirs())
	if err != nil {
		n.options.Reporter.Warning(errors.Join(errors.New("could not clear up after the last server, and will try again next time"), err).Error())
	}
	return nil
}
