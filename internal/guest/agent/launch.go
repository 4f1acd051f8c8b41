//go:build linux

package agent

import (
	"context"
	"errors"
	"sync"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

var errNotStarted = errors.New("the app has not been started")

// launchState is what the latest [guest.OpLaunch] has set. A fork or a saved image begins with its parent's.
type launchState struct {
	mu sync.Mutex
	guest.Launch
	// env, unless nil, takes the place of the app's for commands and shells.
	env []string
	// changed has room for one signal.
	changed chan struct{}
}

// applyLaunch serves [guest.OpLaunch].
func (a *agent) applyLaunch(next guest.Launch) error {
	if !bounded.IsClosed(a.started) {
		return errNotStarted
	}
	l := &a.launch
	l.mu.Lock()
	defer l.mu.Unlock()
	l.OutliveApp = next.OutliveApp
	bounded.Signal(l.changed)
	if next.Root == l.Root {
		return nil
	}
	env, err := replaceLaunchCA(a.appSettings, l.Root, next.Root)
	if err == nil {
		l.Root, l.env = next.Root, env
	}
	return err
}

// commandDefaults returns the settings that commands and shells start from.
func (a *agent) commandDefaults() guest.App {
	a.launch.mu.Lock()
	defer a.launch.mu.Unlock()
	settings := a.appSettings
	if a.launch.env != nil {
		settings.Env = a.launch.env
	}
	return settings
}

func (l *launchState) outlivesApp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.OutliveApp
}

// awaitApp serves [guest.AwaitApp].
func (a *agent) awaitApp(connected context.Context) guest.CommandStatus {
	select {
	case <-a.appExited:
		return guest.CommandStatus{Ended: true, ExitCode: a.app.code}
	case <-connected.Done():
		return guest.CommandStatus{}
	}
}
