package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/resume"
)

const (
	// stallTimeout is how long a connection may owe an answer before another is opened.
	stallTimeout = 20 * time.Second
	// dialTimeout allows for AWS holding the connection through a resume and its hook.
	dialTimeout     = 2 * time.Minute
	describeTimeout = 20 * time.Second
	// A call that has not begun fails after newCallTimeout without progress, or crowdedTimeout if it is waiting its turn.
	newCallTimeout = 30 * time.Second
	crowdedTimeout = 5 * time.Minute
	// resumeTimeout is how long AWS may go on showing a MicroVM as suspended, after a call to resume it.
	resumeTimeout = time.Minute
	// settleTime is how long after a lost connection AWS may go on showing a MicroVM that has been suspended as running.
	settleTime = 3 * time.Second
	// blindAfter is when to connect although the state cannot be read, at the risk of undoing a suspend.
	blindAfter = 30 * time.Second

	firstRetry, slowestRetry = 50 * time.Millisecond, 3 * time.Second
)

var errHelperLost = errors.New("sandpit's helper in the MicroVM has ended or given up on this connection, so the call's outcome is unknown; " +
	"a command may have killed it, as `kill -9 -1` does. The next call starts it again")

// endedError is a MicroVM that has terminated.
type endedError struct{ reason string }

func (e *endedError) Error() string { return "the MicroVM has terminated: " + e.reason }

// connector keeps a session connected.
type connector struct {
	*session
	starter starter
	// progressAt is when something last went right, and failure is what has gone wrong since.
	progressAt time.Time
	failure    *Temporary
	// lostAt is when the last connection that worked was lost.
	lostAt time.Time
	// suspendSeen is set from when the MicroVM is found suspended until it is connected again. wentIdle says that an outage caused that.
	suspendSeen, wentIdle bool
}

func (s *session) run() {
	c := connector{session: s, starter: newStarter(s.vm), progressAt: time.Now(), lostAt: time.Now()}
	s.end(c.stayConnected())
	s.mux.Close()
	close(s.stopped)
}

// stayConnected returns why the session cannot go on. It connects before it asks for the state, which AWS is slow to update.
func (c *connector) stayConnected() error {
	for mayConnect := c.isWanted(); c.ctx.Err() == nil; {
		var err error
		if mayConnect {
			err = c.connect()
		}
		switch c.endIfUnused(0); {
		case c.ctx.Err() != nil, errors.Is(c.stream.Err(), io.ErrClosedPipe):
			return errClosed
		case errors.Is(c.stream.Err(), resume.ErrPeerClosed):
			return errHelperLost
		case c.stream.Err() != nil:
			return fmt.Errorf("sandpit's helper in the MicroVM is not working: %w", c.stream.Err())
		}
		wasWaiting := !mayConnect
		if mayConnect, err = c.assess(err); err != nil {
			return err
		}
		if !wasWaiting || !mayConnect {
			c.pause()
		}
	}
	return errClosed
}

// connect carries the session for as long as one connection lasts.
func (c *connector) connect() error {
	dialling, cancel := context.WithTimeout(c.ctx, dialTimeout)
	shell, err := c.vm.OpenShell(dialling)
	cancel()
	if err != nil {
		return err
	}
	defer shell.Close()
	defer context.AfterFunc(c.ctx, func() { shell.Close() })()
	helper, err := c.starter.start(shell, func() { c.progressAt = time.Now() })
	if err != nil {
		return err
	}
	heard := c.stream.LastHeard()
	if err = guest.WriteMessage(helper, guest.Attach{Session: c.id, Known: c.hasWorked()}); err == nil {
		c.setConnected(true)
		err = c.stream.Carry(helper, stallTimeout)
		c.setConnected(false)
	}
	if c.stream.LastHeard() != heard {
		c.progressAt, c.lostAt, c.suspendSeen = time.Now(), time.Now(), false
	}
	return &Temporary{Err: fmt.Errorf("the connection was lost: %w", err)}
}

func (s *session) setConnected(connected bool) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	s.connected = connected
}

// assess decides what to do about a connection's failure, which is nil if none was tried.
func (c *connector) assess(failure error) (mayConnect bool, _ error) {
	ctx, cancel := context.WithTimeout(c.ctx, describeTimeout)
	found, err := c.vm.Describe(ctx)
	cancel()
	if err == nil && (found.State == types.MicrovmStateTerminating || found.State == types.MicrovmStateTerminated) {
		return false, &endedError{cmp.Or(aws.ToString(found.StateReason), "not given yet")}
	}
	if err == nil && found.State == types.MicrovmStatePending { // what AWS refuses then is not known
		c.progressAt = time.Now()
		return true, nil
	}
	if _, gone := errors.AsType[*types.ResourceNotFoundException](err); err != nil && !gone && c.hasWorked() {
		err = &Temporary{Err: err} // the shell's token may outlast the credentials
	}
	for _, err := range []error{failure, err} {
		if temporary, ok := errors.AsType[*Temporary](err); ok {
			c.failure = temporary
		} else if err != nil {
			return false, err
		}
	}

	wanted := c.isWanted()
	switch {
	case err != nil:
		return wanted || !c.suspendSeen && time.Since(c.lostAt) >= blindAfter, c.checkPatience()
	case found.State == types.MicrovmStateRunning:
		settled := !resumesOnTraffic(found.IdlePolicy) || !c.hasWorked() || time.Since(c.lostAt) >= settleTime
		return wanted || settled, c.checkPatience()
	case c.mayWake(found.IdlePolicy, wanted):
		return true, c.checkPatience()
	}
	c.progressAt = time.Now()
	if !c.isResuming() {
		c.refuseArrivals(0, guestcalls.NotRunning(c.vm.ID))
	}
	return false, nil
}

func resumesOnTraffic(policy *types.IdlePolicy) bool {
	return policy != nil && aws.ToBool(policy.AutoResumeEnabled)
}

func (s *session) hasWorked() bool { return !s.stream.LastHeard().IsZero() }

// mayWake reports whether to resume a suspended MicroVM by connecting to it.
func (c *connector) mayWake(policy *types.IdlePolicy, wanted bool) bool {
	if !resumesOnTraffic(policy) {
		return false
	}
	if !c.suspendSeen { // a call keeps it awake, but cannot during an outage
		maxIdle := time.Duration(aws.ToInt32(policy.MaxIdleDurationSeconds)) * time.Second
		c.suspendSeen, c.wentIdle = true, c.hasWorked() && time.Since(c.stream.LastHeard()) >= maxIdle
	}
	return wanted || c.wentIdle && c.has(func(c *call) bool { return !c.passive })
}

// isWanted reports whether a call is waiting that may resume the MicroVM.
func (s *session) isWanted() bool {
	return s.has(func(c *call) bool { return c.stage != underWay })
}

func (s *session) isResuming() bool {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	return time.Since(s.all.resumedAt[s.vm.ID]) < resumeTimeout
}

// checkPatience fails the calls that have waited too long to begin, and the session once the helper will have dropped it.
func (c *connector) checkPatience() error {
	if c.failure == nil {
		return nil
	}
	failing, timeout := time.Since(c.progressAt), newCallTimeout
	if c.failure.Crowded {
		timeout = crowdedTimeout
	}
	if failing >= guest.HelperGrace {
		return fmt.Errorf("%s has been out of reach for %s, after which it kills a command that is not detached: %w", c.vm.ID, guest.HelperGrace, c.failure.Err)
	}
	if failing >= timeout {
		c.refuseArrivals(timeout, fmt.Errorf("%s could not be reached in %s: %w", c.vm.ID, timeout, c.failure.Err))
	}
	return nil
}

func (s *session) refuseArrivals(olderThan time.Duration, cause error) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	for c := range s.calls {
		if c.stage == arriving && time.Since(c.begun) >= olderThan {
			c.refuse(cause)
		}
	}
}

// pause grows with the time since the connection was lost. It varies, so that clients which were refused together do not return together.
func (c *connector) pause() {
	wait := min(firstRetry+time.Since(c.lostAt)/4, slowestRetry)
	select {
	case <-time.After(wait/2 + rand.N(wait)):
	case <-c.hurry:
	case <-c.ctx.Done():
	}
}
