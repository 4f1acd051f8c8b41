package initclient

import (
	"context"

	"github.com/sandpit/sandpit/internal/guest"
)

func (c Client) ApplyLaunch(ctx context.Context, launch guest.Launch) error {
	reply, err := c.call(ctx, guest.Request{Op: guest.OpLaunch, Launch: launch})
	switch lacks := reply.Lacks(guest.OpLaunch); {
	case lacks && launch.Root != "":
		return guest.OldInit("trust the CA for a launch's own secrets")
	case lacks && launch.OutliveApp:
		return guest.OldInit("keep its files after its app has exited")
	case lacks: // it has no earlier launch to undo
		return nil
	case reply.Error != "":
		return &guest.Failure{Message: reply.Error}
	}
	return err
}
