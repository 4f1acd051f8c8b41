//go:build linux

package agent

import (
	"bufio"
	"context"
	"fmt"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// Beside returns a handler of the connections for commands and files, in a guest whose app another init has started.
// The calling process must start no children of its own, since the agent reaps them all.
//
// Those connections must survive a lost link and a suspend, because their end means that the caller has gone.
func Beside(app guest.App, owner tree.Owner) (handle func(relay.Conn)) {
	a := newAgent()
	a.appSettings, a.appOwner, a.lastingConnections = app, owner, true
	close(a.started)
	return func(host relay.Conn) {
		defer host.Close()
		reader := bufio.NewReader(host)
		var request guest.Request
		if guest.ReadMessage(reader, maxRequestBytes, &request) != nil {
			return
		}
		err := fmt.Errorf("unknown operation %q", request.Op)
		if request.Op == guest.OpCommands || request.Op == guest.OpFileCall {
			err = a.session(host, reader, request)
		}
		if err != nil {
			respond(host, reader, guest.Reply{}, err)
		}
	}
}

// letGoAtHangUp does for a reader what its host would, which cannot if it has been killed.
func (a *agent) letGoAtHangUp(connected context.Context, c *command, request guest.CommandRequest) {
	switch {
	case request.Reader == "" || c.output.isHeldFor(request.Reader) && request.Action == guest.Read:
	case request.Action == guest.Start:
		context.AfterFunc(connected, func() { a.forgetCommand(c) })
	case request.Action == guest.Read:
		context.AfterFunc(connected, func() { c.output.releaseReader(request.Reader) })
	}
}
