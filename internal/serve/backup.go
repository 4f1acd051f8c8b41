package serve

import (
	"errors"

	"github.com/sandpit/sandpit/internal/serve/backup"
)

// serveBackups helps `sandpit backup` until stop is called. The server can do its work without that.
func (s *server) serveBackups() (stop func()) {
	stop, err := backup.Listen(backup.Server{Dir: s.node.Snapshots.Dir, Engine: s.node.Engine, Catalog: s.node.Catalog, Log: s.report.log})
	if err == nil {
		return stop
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		s.report.Warning("`sandpit backup` will not work until the server is restarted: " + err.Error())
	}
	return func() {}
}
