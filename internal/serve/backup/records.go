package backup

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/store"
)

// records are those of one server. Their JSON is a stored format.
type records struct {
	TakenAt    time.Time           `json:"takenAt"`
	Images     []catalog.Image     `json:"images"`
	Connectors []catalog.Connector `json:"connectors"`
	// MicroVMs are oldest first.
	MicroVMs []engine.Record `json:"microvms"`
	// stored is all that a stopped server's store holds.
	stored store.Contents
}

func (r records) isEmpty() bool { return len(r.Images)+len(r.Connectors)+len(r.MicroVMs) == 0 }

// versions yields the versions that are not being deleted.
func (r records) versions() iter.Seq2[catalog.Image, catalog.Version] {
	return func(yield func(catalog.Image, catalog.Version) bool) {
		for _, image := range r.Images {
			for _, version := range image.Versions {
				deleting := version.State == catalog.Deleting || version.State == catalog.DeleteFailed
				if !deleting && !yield(image, version) {
					return
				}
			}
		}
	}
}

var plainName = regexp.MustCompile(`^\w[\w.-]*$`)

// check refuses records that would make a server use a path outside its directory, or adopt a guest of this machine.
func (r records) check() error {
	for _, image := range r.Images {
		if len(image.Versions) == 0 {
			return fmt.Errorf("the image %.100q has no version", image.Name)
		}
		for _, version := range image.Versions {
			if !plainName.MatchString(image.DirName(version.Name)) {
				return fmt.Errorf("the image %.100q has a bad id or version", image.Name)
			}
		}
	}
	for _, connector := range r.Connectors {
		if len(connector.Versions) == 0 {
			return fmt.Errorf("the connector %.100q has no version", connector.Name)
		}
	}
	for _, vm := range r.MicroVMs {
		if !plainName.MatchString(vm.ID) || vm.Progress.Guest != "" {
			return fmt.Errorf("the MicroVM %.100q has a bad id, or names a guest", vm.ID)
		}
	}
	return nil
}

// postpone gives each MicroVM the time that it had left when the records were taken.
func (r records) postpone(now time.Time) {
	delay := max(0, now.Sub(r.TakenAt))
	for i := range r.MicroVMs {
		vm := &r.MicroVMs[i]
		if vm.Status.State == engine.Terminated {
			continue
		}
		moments := []*time.Time{&vm.StartedAt, &vm.Deadline, &vm.Progress.ActiveUntil, &vm.Progress.ExpiresAt}
		if exit := vm.Progress.AppExit; exit != nil {
			moments = append(moments, &exit.KeptUntil)
		}
		for _, moment := range moments {
			if !moment.IsZero() {
				*moment = moment.Add(delay)
			}
		}
	}
}

// terminated returns the record of a MicroVM that the backup does not hold.
func terminated(record engine.Record, reason string) engine.Record {
	record.Status = engine.Status{State: engine.Terminated, Reason: reason, TerminatedAt: time.Now()}
	record.Progress = engine.StoredProgress{}
	return record
}

// readRecords reads the records of a stopped server, and changes no file. It refuses the same damage that a server would.
func readRecords(ctx context.Context, serverDir string) (records, error) {
	path := filepath.Join(serverDir, recordsFile)
	contents, err := store.Inspect(ctx, path, holdsGuestFiles(serverDir))
	if err != nil {
		return records{}, fmt.Errorf("%w\nStart the server, which says how to fix that, and back up afterwards", err)
	}
	images, imagesErr := store.Records[catalog.Image](&contents, catalog.ImageKind)
	connectors, connectorsErr := store.Records[catalog.Connector](&contents, catalog.ConnectorKind)
	microVMs, microVMsErr := store.Records[engine.Record](&contents, engine.RecordKind)
	if err := errors.Join(imagesErr, connectorsErr, microVMsErr); err != nil {
		return records{}, fmt.Errorf("%s: %w", path, err)
	}
	return records{Images: images, Connectors: connectors, MicroVMs: microVMs, stored: contents}, nil
}

// storeIn is store for a directory within root. SQLite opens files by path, and the state directory's owner could redirect a
// path with a link, so the database is built in a temporary directory.
func (r records) storeIn(ctx context.Context, root *os.Root, serverDir string) error {
	scratch, err := os.MkdirTemp("", "sandpit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := errors.Join(r.store(ctx, scratch), root.MkdirAll(serverDir, 0o700)); err != nil {
		return err
	}
	files, err := names(scratch)
	if err != nil {
		return err
	}
	for _, name := range files {
		data, err := os.ReadFile(filepath.Join(scratch, name))
		if err != nil {
			return err
		}
		if err := root.WriteFile(filepath.Join(serverDir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// store makes the records.db of a server's directory.
func (r records) store(ctx context.Context, serverDir string) error {
	if err := os.MkdirAll(serverDir, 0o700); err != nil {
		return err
	}
	db, err := store.Open(ctx, filepath.Join(serverDir, recordsFile))
	if err != nil {
		return err
	}
	return errors.Join(
		store.TableOf[catalog.Image](db, catalog.ImageKind).PutAll(r.Images, func(image catalog.Image) string { return image.ARN }),
		store.TableOf[catalog.Connector](db, catalog.ConnectorKind).PutAll(r.Connectors, func(c catalog.Connector) string { return c.ARN }),
		store.TableOf[engine.Record](db, engine.RecordKind).PutAll(r.MicroVMs, func(vm engine.Record) string { return vm.ID }),
		db.Close())
}
