package gateway

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"slices"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// join admits a worker, or the next process of one.
func (g *Gateway) join(ctx context.Context, _ identity.Peer, application protocol.Application) (none protocol.Admission, _ error) {
	pod, err := g.authenticate(ctx, application.Token, application.Profile.Role)
	if err != nil {
		return none, err
	}
	id, fleet, profile := protocol.WorkerID(application.Secret), g.secrets.Seal.Fingerprint([]byte("fleet")), application.Profile
	switch {
	case profile.Protocol < protocol.OldestVersion:
		return none, fault.Invalid.Errorf("The worker's release, %.50q, is too old for this gateway. Upgrade it.", profile.Release)
	case application.Fleet != "" && application.Fleet != fleet:
		return none, fault.Conflict.Errorf("The worker belongs to a fleet with another database, and keeps its guests. " +
			"Give the gateways that database again, or start the worker with an empty SANDPIT_HOME.")
	}
	certificate, err := g.options.Authority.IssueWorker(id, application.CertificateRequest)
	if err != nil {
		return none, err
	}
	joined, err := g.members.table.Join(ctx, rows.Worker{ID: id, Profile: profile, Pod: pod, Load: trimmed(application.Load)})
	if !joined {
		return none, cmp.Or(err, fault.Conflict.Errorf("The worker has been given up, and may join again once its MicroVMs have been ended."))
	}
	g.options.Log.Info("worker joined", "worker", id, "address", profile.Address, "pod", pod.Name, "role", profile.Role, "release", profile.Release)
	return protocol.Admission{Fleet: fleet, Certificate: certificate, EgressCA: g.secrets.EgressCA, LostAfter: g.options.LostAfter}, nil
}

func (g *Gateway) authenticate(ctx context.Context, token string, role protocol.Role) (kubernetes.Pod, error) {
	if g.options.Cluster == nil {
		if g.options.JoinToken == "" || subtle.ConstantTimeCompare([]byte(token), []byte(g.options.JoinToken)) != 1 {
			return kubernetes.Pod{}, fault.Denied.Errorf("The worker's token is not the one in the gateway's --join-token-file.")
		}
		return kubernetes.Pod{}, nil
	}
	if !g.reviews.Allow() {
		return kubernetes.Pod{}, fault.Throttled.Errorf("Too many workers are joining at once.")
	}
	switch pod, err := g.options.Cluster.Review(ctx, token); {
	case errors.Is(err, kubernetes.ErrRejected):
		return pod, fault.Denied.Errorf("The worker's token is not a live pod's, for the audience %q.", kubernetes.Audience)
	case err != nil:
		g.warn("a worker's token could not be reviewed", err)
		return pod, fault.Unavailable.Errorf("The worker's token could not be reviewed. The gateway's log says why.")
	case len(g.options.BuilderAccounts) > 0 && role != protocol.RunOnly:
		if role != protocol.BuildOnly || !slices.Contains(g.options.BuilderAccounts, pod.Namespace+"/"+pod.Account) {
			return pod, fault.Denied.Errorf("Only a --builder-account may build, with --role build. This is %s/%s.", pod.Namespace, pod.Account)
		}
		return pod, nil
	case !slices.Contains(g.options.Accounts, pod.Namespace+"/"+pod.Account):
		return pod, fault.Denied.Errorf("The service account %s/%s is not a --worker-account.", pod.Namespace, pod.Account)
	default:
		return pod, nil
	}
}

func trimmed(load protocol.Load) protocol.Load {
	load.Warm = load.Warm[:min(len(load.Warm), protocol.MaxWarm)]
	return load
}

func (g *Gateway) heartbeat(ctx context.Context, peer identity.Peer, beat protocol.Heartbeat) (reply protocol.HeartbeatReply, _ error) {
	if peer.Worker == "" {
		return reply, errStranger
	}
	known, err := g.members.table.Heard(ctx, peer.Worker, trimmed(beat.Load))
	if err != nil || !known {
		return protocol.HeartbeatReply{Rejoin: true}, err
	}
	if beat.Load.Draining {
		soon, cancel := context.WithTimeout(ctx, quickTimeout)
		defer cancel()
		reply.StorageDown = bounded.Wait(soon, g.Health) != nil
	}
	if beat.CertificateRequest != nil {
		reply.Certificate, err = g.options.Authority.IssueWorker(peer.Worker, beat.CertificateRequest)
	}
	return reply, err
}

// quit takes the leave of a worker that has been drained.
func (g *Gateway) quit(ctx context.Context, peer identity.Peer, farewell protocol.Farewell) (none protocol.None, _ error) {
	if err := g.members.refresh(ctx); err != nil {
		return none, err
	}
	m := g.members.view.Load().byID[peer.Worker]
	if m == nil {
		return none, nil
	}
	if w := m.info(); w.Profile.Incarnation == farewell.Incarnation {
		g.options.Log.Info("worker left", "worker", w.ID)
		return none, g.members.table.MarkDrained(ctx, *w)
	}
	return none, nil
}
