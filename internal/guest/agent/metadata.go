//go:build linux

package agent

import (
	"bufio"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// listenForMetadata queues the app's connections to [guest.MetadataPort] for the host to take.
func (a *agent) listenForMetadata() error {
	listener, err := listen(loopback, guest.MetadataPort)
	if err != nil {
		return err
	}
	a.metadata = make(chan relay.Conn)
	go func() { _ = listener.serve(loopback, func(app relay.Conn) { a.metadata <- app }) }() // for as long as the guest lasts
	return nil
}

// passMetadata serves [guest.OpMetadata].
func (a *agent) passMetadata(host relay.Conn, reader *bufio.Reader) {
	answered := make(chan error, 1)
	go func() {
		_, err := reader.ReadByte()
		answered <- err
	}()
	select {
	case <-answered: //nolint:errcheck // the host has hung up, as before a pause
	case app := <-a.metadata:
		defer app.Close()
		if guest.WriteMessage(host, guest.Reply{}) == nil && <-answered == nil {
			relay.Join(host, app)
		}
	}
}
