package node

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

type lastWarning struct {
	observer.Reporter
	text string
}

func (l *lastWarning) Warning(text string) { l.text = text }

func TestAServerGetsItsSessionOnceItCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home, warned := t.TempDir(), &lastWarning{}
		held := testkit.Must(state.Lock(t.Context(), filepath.Join(home, "sessions.lock")))(t)
		n := &Node{Home: state.Home(home), options: Options{Hosted: true, Reporter: warned}}
		testkit.Check(t, n.openSession(t.Context()))
		testkit.Contains(t, warned.text, held.Path())

		testkit.Check(t, held.Close())
		time.Sleep(time.Minute)
		testkit.Must(os.Stat(n.Session.Dir))(t)
		testkit.Must(n.Close())(t)
	})
}
