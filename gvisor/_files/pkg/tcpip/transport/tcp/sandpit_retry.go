package tcp

import "gvisor.dev/gvisor/pkg/tcpip"

// prepareRetry readies a socket in StateError for a new handshake, if its last one failed.
// The state stays as it is, since no other expects the stray segments of the old attempt.
//
// +checklocks:e.mu
func (e *Endpoint) prepareRetry(to tcpip.FullAddress) bool {
	if e.snd != nil || e.h == nil || !e.h.active || e.closed || e.isRegistered {
		return false
	}
	if e.h.retransmitTimer != nil {
		e.h.retransmitTimer.stop()
	}
	e.keepalive.timer.init(e.stack.Clock(), timerHandler(e, e.keepaliveTimerExpired))
	_ = e.lastErrorLocked() // forgets it

	if e.BindAddr.Len() == 0 {
		e.ID.LocalAddress = tcpip.Address{}
	}
	// The port is kept, as the program may have chosen it, unless the socket would reach itself.
	if e.ID.LocalPort == to.Port && e.ID.RemotePort != to.Port {
		e.ID.LocalPort = 0
	}
	return true
}
