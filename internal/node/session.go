package node

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// sessionRetryInterval is how soon a server that has no session gets one, once it can.
const sessionRetryInterval = 250 * time.Millisecond

// openSession lets a server start without one, as on a full disk, since only its builds need it.
func (p *Node) openSession(ctx context.Context) error {
	p.Session = p.Home.NewSession()
	err := p.Session.Open(ctx, func(dir string) bool { return p.clearDead(ctx, dir) })
	if err != nil && (!p.options.Hosted || ctx.Err() != nil) {
		return err
	}
	p.onClose(p.Session.Close)
	if err == nil {
		return nil
	}
	p.options.Reporter.Warning("no image can be built until this has passed: " + err.Error())
	ctx, stop := context.WithCancel(ctx)
	var retrying sync.WaitGroup
	retrying.Go(func() {
		for ctx.Err() == nil && p.Session.Open(ctx, func(string) bool { return false }) != nil {
			time.Sleep(sessionRetryInterval)
		}
	})
	p.onClose(func() error {
		stop()
		retrying.Wait()
		return nil
	})
	return nil
}

func (p *Node) clearDead(ctx context.Context, sessionDir string) (cleared bool) {
	ended, err := clearSession(ctx, sessionDir)
	if ended > 0 {
		p.options.Reporter.Notice(fmt.Sprintf("Cleared the guests (%d) left by a sandpit that was killed.", ended))
	}
	if err != nil {
		p.options.Reporter.Warning("could not clear up after a sandpit that was killed, and will try again next time: " + err.Error())
	}
	return err == nil
}
