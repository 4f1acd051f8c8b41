package worker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
)

const (
	// Credentials are asked for again as soon as a gateway would have renewed them.
	renewBefore = 20 * time.Minute
	// askAgainAfter keeps a guest from flooding the gateways.
	askAgainAfter = 2 * time.Second
)

// credentialsOf returns nil for a MicroVM that has no role. The gateways assume roles, so a worker needs no keys for AWS.
func (w *Worker) credentialsOf(vm *engine.MicroVM) imds.Source {
	r := w.resident(vm.ID)
	if r == nil || !r.HasRole {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.role == nil {
		r.role = (&roleSession{worker: w, id: vm.ID}).credentials
	}
	return r.role
}

type roleSession struct {
	worker *Worker
	id     string

	mu      sync.Mutex
	current imds.Credentials
	askedAt time.Time
	err     error
}

func (s *roleSession) credentials(context.Context) (imds.Credentials, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Until(s.current.Expiration) < renewBefore && time.Since(s.askedAt) > askAgainAfter {
		// This outlasts the guest's request, whose SDK gives up after a second and asks again.
		fresh, err := call(s.worker.ctx, s.worker.link, protocol.AssumeRole, protocol.Whose{ID: s.id})
		if s.askedAt, s.err = time.Now(), err; err == nil {
			s.current = fresh
		}
	}
	if time.Now().Before(s.current.Expiration) {
		return s.current, nil
	}
	return imds.Credentials{}, cmp.Or(s.err, errors.New("the role's credentials have expired"))
}
