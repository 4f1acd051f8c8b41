package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/node/kept"
)

// sessionRetryInterval is how soon a server that has no session gets one, once it can.
const sessionRetryInterval = 250 * time.Millisecond

// openSession lets a server start without one, as on a full disk, since only its builds need it.
func (n *Node) openSession(ctx context.Context) error {
	n.Session = n.Home.NewSession()
	err := n.Session.Open(ctx, func(dir string) bool { return n.clearDead(ctx, dir) })
	if err != nil && (!n.options.Hosted || ctx.Err() != nil) {
		return err
	}
	n.onClose(n.Session.Close)
	if err == nil {
		return nil
	}
	n.options.Reporter.Warning("no image can be built until this has passed: " + err.Error())
	ctx, stop := context.WithCancel(ctx)
	var retrying sync.WaitGroup
	retrying.Go(func() {
		for ctx.Err() == nil && n.Session.Open(ctx, func(string) bool { return false }) != nil {
			time.Sleep(sessionRetryInterval)
		}
	})
	n.onClose(func() error {
		stop()
		retrying.Wait()
		return nil
	})
	return nil
}

func (n *Node) clearDead(ctx context.Context, sessionDir string) (cleared bool) {
	ended, err := clearSession(ctx, sessionDir)
	abandoned, keptErr := kept.ClearAbandoned(ctx, n.Home)
	if keptErr != nil {
		n.options.Reporter.Warning("could not clear up after a `sandpit dev` that was killed, which that project's next one will do: " + keptErr.Error())
	}
	if ended += abandoned; ended > 0 {
		n.options.Reporter.Notice(fmt.Sprintf("Cleared the guests (%d) left by a sandpit that was killed.", ended))
	}
	if err != nil {
		n.options.Reporter.Warning("could not clear up after a sandpit that was killed, and will try again next time: " + err.Error())
	}
	return err == nil
}
