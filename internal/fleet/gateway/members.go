package gateway

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
)

const (
	// silentAfter is when a worker's heartbeats count as missing.
	silentAfter = 3 * protocol.HeartbeatInterval
	// An answer shows for answerFresh that a worker is there, and a failure counts against it for suspectFor.
	answerFresh, suspectFor = 200 * time.Millisecond, 2 * time.Second
	// The sizes of a worker's guests hold for measureFresh, and are better than nothing for measureKept.
	measureFresh, measureKept = 2 * time.Second, time.Minute
	// quickTimeout bounds a call that a worker answers from memory, and that a gateway can do without.
	quickTimeout = time.Second
)

// members is this gateway's view of the workers. While the database is down, it stays as it was.
type members struct {
	ctx         context.Context
	table       rows.Members
	credentials *identity.Credentials
	view        atomic.Pointer[view]
	demand      demand

	refreshing sync.Mutex
}

// view is never changed, apart from its caches.
type view struct {
	byID map[string]*member
	// readAt is when its reading began. The database has answered without a gap since steadySince.
	readAt, steadySince time.Time
	// rankings has the [ranking] of each version that has been placed, and able that of each set of features.
	rankings, able sync.Map
}

// steadyFor is how long this gateway could have stored heartbeats without a gap.
func (v *view) steadyFor() time.Duration { return v.readAt.Sub(v.steadySince) }

// member is one worker.
type member struct {
	id string
	// control is HTTP/2, and traffic HTTP/1.1. A body that a guest does not read would stall all else on an HTTP/2 connection,
	// so such traffic gets a client of its own from newHTTP2, for each MicroVM or build.
	control, traffic *http.Client
	newHTTP2         func() *http.Client
	byMicroVM        recent[string, *http.Client]
	// podCheckedAt is when Kubernetes was last asked about it, although it is not silent. Only judgeWorkers uses it.
	podCheckedAt time.Time
	// disconnect ends every call to it, so that none waits for ever on a machine that has gone.
	disconnect context.CancelFunc
	row        atomic.Pointer[rows.Worker]
	// placed counts this gateway's offers since the row was read.
	placed atomic.Int64
	// building counts this gateway's builds on it.
	building atomic.Int64

	measuring  sync.Mutex
	measured   map[string]protocol.Use
	measuredAt time.Time

	mu                   sync.Mutex
	answeredAt, failedAt time.Time
	incarnation          int64
	// warmed has when each version was given to it, until its heartbeats say so. A fetch that is under way is not done.
	warmed map[uint32]warming
}

func newMembers(ctx context.Context, table rows.Members, credentials *identity.Credentials) *members {
	ms := &members{ctx: ctx, table: table, credentials: credentials}
	ms.view.Store(&view{})
	return ms
}

// refresh returns with a view that was read after the call began.
func (ms *members) refresh(ctx context.Context) error {
	asked := time.Now()
	ms.refreshing.Lock()
	defer ms.refreshing.Unlock()
	before := ms.view.Load()
	if before.readAt.After(asked) {
		return nil
	}
	next := &view{byID: map[string]*member{}, readAt: time.Now(), steadySince: before.steadySince}
	var known []int64
	for _, m := range before.byID {
		known = append(known, m.info().Joins)
	}
	workers, err := ms.table.Workers(ctx, known)
	if err != nil {
		return err
	}
	if time.Since(before.readAt) > silentAfter {
		next.steadySince = time.Now()
	}
	for _, w := range workers {
		m := before.byID[w.ID]
		if m != nil && m.info().Joins == w.Joins {
			w.Profile, w.Pod = m.info().Profile, m.info().Pod
		}
		if m == nil || m.info().Lost && !w.Lost {
			m = ms.newMember(w.ID)
		}
		m.row.Store(&w)
		m.placed.Store(0)
		next.byID[w.ID] = m
	}
	ms.view.Store(next)
	for id, m := range before.byID {
		if next.byID[id] != m || m.info().Lost {
			m.disconnect()
		}
	}
	return nil
}

func (ms *members) newMember(id string) *member {
	m := &member{id: id, podCheckedAt: time.Now(), warmed: map[uint32]warming{}}
	ctx, disconnect := context.WithCancel(ms.ctx)
	address := func() string { return m.info().Profile.Address }
	m.newHTTP2 = func() *http.Client { return protocol.NewClient(ctx, ms.credentials, address, true) }
	m.control, m.traffic, m.disconnect = m.newHTTP2(), protocol.NewClient(ctx, ms.credentials, address, false), disconnect
	return m
}

// get returns nil for a worker that is not in the fleet.
func (ms *members) get(ctx context.Context, id string) (*member, error) {
	if m := ms.view.Load().byID[id]; m != nil && !m.info().Lost {
		return m, nil
	}
	err := ms.refresh(ctx) // it may have just joined, through another gateway
	if m := ms.view.Load().byID[id]; m != nil && !m.info().Lost {
		return m, nil
	}
	return nil, err
}

func (m *member) info() *rows.Worker { return m.row.Load() }

// ask makes one call to a worker, and notes whether it answered.
func ask[In, Out any](ctx context.Context, m *member, route protocol.Route[In, Out], in In) (Out, error) {
	out, err := route.Call(ctx, m.control, identity.WorkerHost(m.id), in)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !protocol.IsUnanswered(err) {
		m.failedAt = time.Time{}
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		m.failedAt, m.answeredAt = time.Now(), time.Time{}
	}
	return out, err
}

// isSuspect reports whether a call would probably wait in vain.
func (m *member) isSuspect() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.info().Silent > silentAfter || time.Since(m.failedAt) < suspectFor
}

// ping returns the incarnation of a worker that has just answered. It comes before an offer, since a launch that is
// offered to a dead worker cannot be offered to another.
func (m *member) ping(ctx context.Context, timeout time.Duration) (incarnation int64, err error) {
	m.mu.Lock()
	incarnation, fresh := m.incarnation, time.Since(m.answeredAt) < answerFresh
	m.mu.Unlock()
	if fresh {
		return incarnation, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pong, err := ask(ctx, m, protocol.Ping, protocol.None{})
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.incarnation, m.answeredAt = pong.Incarnation, time.Now()
	}
	return pong.Incarnation, err
}

// uses is measure for callers that share one call. If mayAsk refuses a call, it returns what is left of the last.
func (m *member) uses(ctx context.Context, mayAsk func() bool) map[string]protocol.Use {
	m.measuring.Lock()
	defer m.measuring.Unlock()
	if age := time.Since(m.measuredAt); age > measureFresh && mayAsk() {
		m.measured, _ = m.measure(ctx) // they are then unknown
		m.measuredAt = time.Now()
	} else if age > measureKept {
		m.measured = nil
	}
	return m.measured
}

func (m *member) measure(ctx context.Context) (map[string]protocol.Use, error) {
	if m.isSuspect() {
		return nil, protocol.ErrUnreachable
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	return ask(ctx, m, protocol.Measure, protocol.None{})
}
