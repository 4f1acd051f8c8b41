package worker

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/textfile"
)

const (
	beatTimeout = 3 * time.Second
	// retryInterval is the pause after a gateway has failed a call that must succeed in the end.
	retryInterval = 500 * time.Millisecond
	// reconnectAfter spreads the workers over gateways that have started since they connected.
	reconnectAfter = 10 * time.Minute
)

type membership struct {
	joined chan struct{}
	// beatNow asks for a heartbeat before its time.
	beatNow chan struct{}
	// cutOff is set while the fleet may have ended this worker's MicroVMs.
	cutOff atomic.Bool
	// mayMove says that the last heartbeat found the database and the bucket working.
	mayMove atomic.Bool
	// quit stops the heartbeats.
	quit atomic.Bool
}

func (w *Worker) joinToken() (string, error) {
	token, err := os.ReadFile(w.options.JoinToken)
	if err != nil {
		return "", fmt.Errorf("--join-token-file: %w\nGive the file that the gateways have, or the pod's projected token", err)
	}
	return strings.TrimSpace(string(textfile.Decode(token))), nil
}

// keepMembership joins, and then sends heartbeats until Close.
func (w *Worker) keepMembership() {
	warnings := rate.Sometimes{Interval: 30 * time.Second}
	for isMember := false; !w.quit.Load(); {
		var err error
		began := time.Now()
		if isMember {
			isMember, err = w.beat()
		} else if err = w.join(); err == nil {
			isMember = true
		}
		pause := protocol.HeartbeatInterval
		if err != nil || !isMember {
			pause = retryInterval
			w.mayMove.Store(false)
		}
		if err != nil {
			warnings.Do(func() { w.options.Log.Warn("the worker is out of touch with the fleet", "error", err) })
		}
		if err != nil && !protocol.IsUnanswered(err) || rand.N(reconnectAfter) < pause {
			w.link.reconnect(true) // another gateway may do better
		}
		w.noteContact(began, isMember, err)
		select {
		case <-time.After(pause):
		case <-w.beatNow:
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *Worker) join() error {
	token, err := w.joinToken()
	if err != nil {
		return err
	}
	admission, err := callOnce(w.ctx, w.link, protocol.Join, protocol.Application{
		Token: token, Secret: w.self.Secret, Fleet: w.self.Fleet, CertificateRequest: w.link.credentials.Request(), Load: w.load(),
		Profile: protocol.Profile{
			Protocol: protocol.Version, Release: w.options.Release, Address: w.options.Advertise, Role: w.options.Role,
			Incarnation: w.self.Incarnation, CPUFeatures: w.CPUFeatures(),
		},
	}, callTimeout)
	if err != nil {
		return err
	}
	if err := w.takeAdmission(admission); err != nil {
		return err
	}
	w.link.reconnect(false) // that connection has no certificate

	// Its guests may have been given up. They get their network back only once the fleet has had its say on each.
	for residents := range slices.Chunk(w.allResidents(), maxReports) {
		for _, r := range residents {
			r.forgetTold()
		}
		if err := w.report(residents); err != nil {
			return err
		}
		for _, r := range residents {
			if r.wanted.Err() != nil && r.awaitArrival(w.ctx) {
				r.vm.Abandon() // which is under way, but may not have begun
			}
		}
	}
	if !bounded.IsClosed(w.joined) {
		close(w.joined)
	}
	return nil
}

func (w *Worker) takeAdmission(admission protocol.Admission) error {
	if w.self.Fleet == "" {
		if err := state.WriteFile(w.node.Network.AuthorityKey.Path(), admission.EgressCA); err != nil {
			return err
		}
	}
	next := w.self
	next.Fleet, next.LostAfter = admission.Fleet, admission.LostAfter
	if err := w.journal.putSelf(next); err != nil {
		return err
	}
	w.self.Fleet, w.self.LostAfter = next.Fleet, next.LostAfter
	return w.link.credentials.SetCertificate(admission.Certificate)
}

func (w *Worker) beat() (isMember bool, err error) {
	heartbeat := protocol.Heartbeat{Load: w.load()}
	if w.link.credentials.NeedsRenewal() {
		heartbeat.CertificateRequest = w.link.credentials.Request()
	}
	reply, err := callOnce(w.ctx, w.link, protocol.Beat, heartbeat, beatTimeout)
	if err != nil {
		return !fault.Denied.Has(err), err // its certificate may have expired
	}
	if reply.Rejoin {
		w.options.Log.Warn("the fleet has given this worker up, so it ends its guests and joins again")
		return false, nil
	}
	w.mayMove.Store(heartbeat.Load.Draining && !reply.StorageDown)
	if reply.Certificate != nil {
		return true, w.link.credentials.SetCertificate(reply.Certificate)
	}
	return true, nil
}

func (w *Worker) load() protocol.Load {
	return protocol.Load{
		MicroVMs: len(w.allResidents()), Builds: int(w.builds.Load()), FreeMiB: w.node.FreeMemory() >> 20,
		Draining: w.draining.Load(), Warm: w.versions.warm(),
	}
}
