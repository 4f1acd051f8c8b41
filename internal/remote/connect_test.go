package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/helper"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// cloud is a MicroVM on a fake clock, with the real helper's sessions. Each connection within one echoes what it is sent.
type cloud struct {
	t        *testing.T
	sessions Sessions
	helper   *helper.Sessions

	mu     sync.Mutex
	state  types.MicrovmState
	policy *types.IdlePolicy
	// outage is what each call of AWS fails with.
	outage error
	// shown, unless it is empty, is a state that is out of date. unreadable fails only a read of the state.
	shown      types.MicrovmState
	unreadable error
	shells     []net.Conn
	// open counts the connections that the helper is serving.
	open int
}

func inCloud(t *testing.T, autoResume bool, test func(*cloud)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{t: t, state: types.MicrovmStateRunning, policy: &types.IdlePolicy{MaxIdleDurationSeconds: aws.Int32(60), AutoResumeEnabled: &autoResume}}
		c.helper = helper.NewSessions(func(conn relay.Conn) {
			c.change(func() { c.open++ })
			defer c.change(func() { c.open-- })
			_, _ = io.Copy(conn, conn)
			conn.Close()
		})
		test(c)
		c.sessions.Close()
		time.Sleep(2 * guest.HelperGrace) // the bubble then fails if either end has left a goroutine
	})
}

func (c *cloud) change(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	work()
}

// become cuts every shell, too.
func (c *cloud) become(state types.MicrovmState, outage error) {
	c.change(func() {
		c.state, c.outage = state, outage
		for _, shell := range c.shells {
			shell.Close()
		}
	})
	synctest.Wait()
}

func (c *cloud) describe(context.Context) (found *lambdamicrovms.GetMicrovmOutput, err error) {
	c.change(func() {
		found, err = &lambdamicrovms.GetMicrovmOutput{State: cmp.Or(c.shown, c.state), IdlePolicy: c.policy, StateReason: aws.String("Success.")}, cmp.Or(c.outage, c.unreadable)
	})
	return found, err
}

func (c *cloud) openShell(context.Context) (io.ReadWriteCloser, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outage != nil {
		return nil, c.outage
	}
	if c.state == types.MicrovmStateSuspended && *c.policy.AutoResumeEnabled {
		c.state = types.MicrovmStateRunning
	}
	if c.state != types.MicrovmStateRunning {
		return nil, &Temporary{Err: errors.New("502")}
	}
	near, far := net.Pipe()
	c.shells = append(c.shells, far)
	go func() {
		_, _ = bufio.NewReader(far).ReadString('\n')
		fmt.Fprintln(far, "λ $ "+guest.HelperMark+guest.HelperGreeting)
		c.helper.Serve(far)
	}()
	return notEOF{near}, nil
}

// notEOF is a connection that is lost, where a pipe's would seem to be a shell that exits.
type notEOF struct{ net.Conn }

func (c notEOF) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == io.EOF {
		err = net.ErrClosed
	}
	return n, err
}

func (c *cloud) microVM() MicroVM {
	return MicroVM{ID: "microvm-1", Describe: c.describe, OpenShell: c.openShell}
}

func (c *cloud) call(stage stage) (*call, error) {
	return c.sessions.open(c.t.Context(), c.microVM(), stage)
}

func (c *cloud) echo(through *call) error {
	fmt.Fprint(through, "?")
	if _, err := through.Read(make([]byte, 1)); err != nil {
		return through.session.explain(c.t.Context(), err, true)
	}
	return nil
}

func (c *cloud) expect(state types.MicrovmState, open, shells int) {
	c.t.Helper()
	synctest.Wait()
	c.change(func() {
		if c.state != state || c.open != open || len(c.shells) != shells {
			c.t.Errorf("it is %s with %d calls after %d shells, want %s with %d after %d", c.state, c.open, len(c.shells), state, open, shells)
		}
	})
}

func (c *cloud) expectFailure(after time.Duration, want string, call func() error) {
	c.t.Helper()
	started := time.Now()
	testkit.Contains(c.t, fmt.Sprint(call()), want)
	if took := time.Since(started); took < after || took > after+2*slowestRetry {
		c.t.Errorf("it failed after %s, want %s", took, after)
	}
}

func (c *cloud) newCall() error {
	call, err := c.call(arriving)
	if err == nil {
		call.Close()
	}
	return err
}

const running, suspended = types.MicrovmStateRunning, types.MicrovmStateSuspended

var errOffline = &Temporary{Err: errors.New("no route to host")}

func TestOnlyANewCallOrInputUndoesASuspend(t *testing.T) {
	for _, waker := range []stage{arriving, typing} {
		inCloud(t, true, func(c *cloud) {
			long := testkit.Must(c.call(arriving))(c.t)
			time.Sleep(time.Hour)
			c.change(func() { c.shown = running })
			time.AfterFunc(2*time.Second, func() { c.change(func() { c.shown = "" }) })
			c.become(suspended, nil)
			time.Sleep(2 * time.Minute) // less than the helper's grace, whose clock does not stop here
			c.expect(suspended, 1, 1)
			testkit.Must(c.call(waker))(c.t).Close()
			testkit.Check(c.t, c.echo(long))
			c.expect(running, 1, 2)
		})
	}
}

func TestACallInTheBackgroundDoesNotUndoASuspend(t *testing.T) {
	inCloud(t, true, func(c *cloud) {
		c.become(suspended, nil)
		time.AfterFunc(time.Hour, func() {
			c.expect(suspended, 0, 0)
			c.become(running, nil)
		})
		testkit.Must(c.sessions.open(WithoutWaking(c.t.Context()), c.microVM(), arriving))(c.t).Close()
	})
}

func TestACallResumesAMicroVMThatWentIdleInAnOutage(t *testing.T) {
	inCloud(t, true, func(c *cloud) {
		long := testkit.Must(c.call(arriving))(c.t)
		c.become(running, errOffline)
		time.Sleep(5 * time.Minute)
		c.become(suspended, nil)
		testkit.Check(c.t, c.echo(long))
	})
}

func TestWithoutAutoResumeANewCallFailsAndAnOldOneWaits(t *testing.T) {
	inCloud(t, false, func(c *cloud) {
		long := testkit.Must(c.call(arriving))(c.t)
		c.become(suspended, nil)
		c.expectFailure(0, "is suspended, and did not resume", c.newCall)

		c.sessions.Resumed("microvm-1") // AWS goes on saying SUSPENDED meanwhile
		time.AfterFunc(10*time.Second, func() { c.change(func() { c.state = running }) })
		testkit.Check(c.t, cmp.Or(c.newCall(), c.echo(long)))

		c.become(types.MicrovmStateTerminated, nil)
		c.expectFailure(0, "terminated during the call. Its reason: Success.", func() error { return c.echo(long) })
		c.expectFailure(0, "has terminated", c.newCall)
	})
}

func TestHowLongACallWaits(t *testing.T) {
	inCloud(t, false, func(c *cloud) {
		c.become(running, errOffline)
		c.expectFailure(30*time.Second, "could not be reached in 30s: no route to host", c.newCall)
		time.Sleep(time.Minute)
		c.become(running, &Temporary{Err: errors.New("too many"), Crowded: true})
		c.expectFailure(5*time.Minute, "too many", c.newCall)
		time.Sleep(time.Minute)
		c.become(running, errors.New("denied"))
		c.expectFailure(0, "denied", c.newCall)

		c.become(running, nil)
		long := testkit.Must(c.call(arriving))(c.t)
		c.become(running, errOffline)
		c.expectFailure(10*time.Minute, "out of reach for 10m0s", func() error { return c.echo(long) })
		c.expect(running, 0, 1) // the helper has hung up too, which kills a command
	})
}

func TestAnUnusedConnectionIsKeptForAMinute(t *testing.T) {
	inCloud(t, false, func(c *cloud) {
		for _, pause := range []time.Duration{0, 59 * time.Second, 59 * time.Second, 76 * time.Second} {
			time.Sleep(pause)
			testkit.Check(c.t, c.newCall())
		}
		c.expect(running, 0, 2)
	})
}

func TestClosingHangsUpAtOnce(t *testing.T) {
	inCloud(t, false, func(c *cloud) {
		long := testkit.Must(c.call(arriving))(c.t)
		c.expect(running, 1, 1)
		c.sessions.Close()
		c.expect(running, 0, 1)
		c.expectFailure(0, "client was closed", func() error { return c.echo(long) })
	})
}

func TestAKillIsDeliveredAfterASuspendAndDoesNotUndoIt(t *testing.T) {
	inCloud(t, true, func(c *cloud) {
		command := testkit.Must(c.call(arriving))(c.t)
		testkit.Check(c.t, c.echo(command))
		command.setKills(true)
		c.become(suspended, nil)
		command.Close()
		time.Sleep(5 * time.Minute)
		c.expect(suspended, 1, 1)
		c.become(running, nil)
		time.Sleep(2 * slowestRetry)
		c.expect(running, 0, 2)
	})
}

func TestACallGoesOnAlthoughTheStateCannotBeRead(t *testing.T) {
	for _, failure := range []error{errors.New("the credentials have expired"), &Temporary{Err: errors.New("throttled")}} {
		inCloud(t, true, func(c *cloud) {
			long := testkit.Must(c.call(arriving))(c.t)
			c.change(func() { c.unreadable = failure })
			c.become(running, nil)
			testkit.Check(c.t, c.echo(long))
		})
	}
}

func TestARefusalWhileTheMicroVMIsPendingIsNotFinal(t *testing.T) {
	inCloud(t, false, func(c *cloud) {
		ready := time.Now().Add(time.Minute)
		c.become(types.MicrovmStatePending, nil)
		time.AfterFunc(time.Until(ready), func() { c.become(running, nil) })
		vm := c.microVM()
		vm.OpenShell = func(ctx context.Context) (io.ReadWriteCloser, error) {
			if time.Now().Before(ready) {
				return nil, errors.New("a conflict")
			}
			return c.openShell(ctx)
		}
		testkit.Must(c.sessions.open(c.t.Context(), vm, arriving))(c.t).Close()
	})
}
