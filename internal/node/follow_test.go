package node

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
)

type warningCounter struct {
	Reporter
	count int
}

func (w *warningCounter) Warning(string) { w.count++ }

func TestSettingsAreReadUntilTheyAreInEffect(t *testing.T) {
	kept := testkit.Must(logs.Open(t.Context(), filepath.Join(t.TempDir(), "logs.db")))(t)
	defer kept.Close()
	warnings := &warningCounter{}
	p := &Node{options: Options{Reporter: warnings}, Monitor: monitor.New(monitor.Options{Logs: kept, Trouble: func(err error) { t.Error(err) }})}
	defer p.Monitor.Close()

	f, reads := &follower{Node: p, keys: map[string]string{}, failed: map[string]string{}}, 0
	images := map[string]catalog.Observed{"image": {Key: "1.0", Read: func() (settings wire.Observability, err error) {
		reads++
		if reads <= 2 {
			err = errors.New("unreadable")
		}
		return settings, err
	}}}
	for range 5 {
		f.applyLocked(images)
	}
	if reads != 3 || warnings.count != 1 {
		t.Errorf("got %d reads and %d warnings, want 3 and 1", reads, warnings.count)
	}
}
