package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	hookPath          = "/aws/lambda-microvms/runtime/v1/"
	maxHookReplyBytes = 1 << 20
	// hookBodyTimeout is how long a reply's body, which means nothing, is
	// waited for. Hanging up at once would make some servers log a broken pipe.
	hookBodyTimeout = 100 * time.Millisecond
	// livenessTimeout is how soon a guest must answer for an unanswered hook to be its app's fault. A slower guest may have stalled.
	livenessTimeout = time.Second
)

// HookName is the last part of a hook's path.
type HookName string

// The hooks, in the order in which an app meets them.
const (
	HookReady     HookName = "ready"
	HookValidate  HookName = "validate"
	HookRun       HookName = "run"
	HookSuspend   HookName = "suspend"
	HookResume    HookName = "resume"
	HookTerminate HookName = "terminate"
)

func (n HookName) title() string { return strings.ToUpper(string(n[:1])) + string(n[1:]) }

// Hooks are the lifecycle calls that an app wants.
type Hooks struct {
	Port uint16 `json:"port"`
	// Timeouts has an entry for each enabled hook. Zero means AWS's default.
	Timeouts map[HookName]time.Duration `json:"timeouts"`
}

// Enabled reports whether the app wants that hook.
func (h Hooks) Enabled(name HookName) bool {
	_, enabled := h.Timeouts[name]
	return enabled
}

func (h Hooks) timeout(name HookName) time.Duration {
	if name == HookReady {
		return cmp.Or(h.Timeouts[name], time.Minute)
	}
	return cmp.Or(h.Timeouts[name], time.Second)
}

// HookError is a hook that did not succeed.
type HookError struct {
	Hook    HookName
	Port    uint16
	Timeout time.Duration
	// Status is the app's answer, or zero if it gave none.
	Status            int
	TimedOut, Refused bool

	// dialErr is nil if a connection was made.
	dialErr error
}

func (e *HookError) Error() string {
	return fmt.Sprint(e.Hook, " hook ", e.outcome())
}

func (e *HookError) outcome() string {
	switch {
	case e.TimedOut:
		return "timed out"
	case e.Status != 0:
		return fmt.Sprint("returned HTTP status ", e.Status)
	case e.Refused:
		return "connection was refused"
	default:
		return "failed"
	}
}

// reason is AWS's sentence for the failure.
func (e *HookError) reason() string {
	switch {
	case e.Hook != HookReady && e.Hook != HookValidate:
		return fmt.Sprintf("%s lifecycle hook %s. Please check your hook endpoint and application logs for more details.", e.Hook.title(), e.outcome())
	case e.TimedOut:
		return fmt.Sprintf("%s hook invocation timed out after %s", e.Hook.title(), isoDuration(e.Timeout))
	case e.Status >= 500:
		return e.Hook.title() + " hook check failed: the application returned a server error (HTTP 5xx) response"
	default:
		return e.Hook.title() + " hook check failed: the application returned a client error (HTTP 4xx) response"
	}
}

// advice says what to do, given the ports on which the app listens.
func (e *HookError) advice(listening []uint16) string {
	request := fmt.Sprintf("POST %s%s on port %d", hookPath, e.Hook, e.Port)
	switch {
	case e.Refused && len(listening) > 0:
		return fmt.Sprintf("Nothing takes connections on the hook port, %d; the app listens on %s. "+
			"Set hooks.port to the port that serves the hooks, and bind it to 0.0.0.0.", e.Port, joinPorts(listening))
	case e.Refused:
		return fmt.Sprintf("The app listens on no port. It must answer %s within %s (hooks.%s.timeout).", request, e.Timeout, e.Hook)
	case e.TimedOut && e.Status != 0:
		return fmt.Sprintf("The app kept answering %d to %s. If it needs more than %s, raise hooks.%s.timeout.", e.Status, request, e.Timeout, e.Hook)
	case e.TimedOut:
		return fmt.Sprintf("The app did not answer %s within %s. Answer sooner, or raise hooks.%s.timeout.", request, e.Timeout, e.Hook)
	case e.Status != 0:
		return fmt.Sprintf("The app answered %d to %s. Make it answer 200, or turn the hook off.", e.Status, request)
	default:
		return fmt.Sprintf("The app gave no HTTP answer to %s. Look at its output.", request)
	}
}

func joinPorts(ports []uint16) string {
	const most = 10
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ports[:min(len(ports), most)]), "[]"), " ", ", ")
}

// isoDuration writes whole seconds as ISO 8601 does, such as PT1M30S.
func isoDuration(d time.Duration) string {
	text := "PT"
	for i, unit := range []time.Duration{time.Hour, time.Minute, time.Second} {
		if d >= unit {
			text += fmt.Sprintf("%d%c", d/unit, "HMS"[i])
			d %= unit
		}
	}
	return text
}

// hook sends the MicroVM a hook, if it is enabled. It fails with a [*HookError] only if the app is to blame.
func (vm *MicroVM) hook(name HookName, body []byte) error {
	if err := vm.runCtx.Err(); err != nil {
		return err
	}
	failure := vm.callHook(vm.runCtx, name, body)
	switch {
	case failure == nil, failure.Status == 0 && vm.appJustExited():
		return vm.runCtx.Err()
	case failure.Status != 0, failure.Refused:
		return failure
	}
	err := failure.dialErr
	if err == nil {
		err = withTimeout(vm.runCtx, livenessTimeout, func(ctx context.Context) error {
			_, err := vm.guest.Activity(ctx)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("its guest does not answer, so the %s hook was lost: %w", name, err)
	}
	return failure
}

func (vm *MicroVM) callHook(ctx context.Context, name HookName, body []byte) *HookError {
	if vm.AppExit() != nil {
		return nil
	}
	began := time.Now()
	failure := vm.Version.Hooks.call(ctx, vm.guest, name, body)
	if observe := vm.engine.options.ObserveHook; observe != nil && vm.Version.Hooks.Enabled(name) && ctx.Err() == nil {
		observe(vm, HookCall{name, time.Since(began), failure})
	}
	return failure
}

// call delivers a runtime hook once, if it is enabled.
func (h Hooks) call(ctx context.Context, g runtime.Guest, name HookName, body []byte) *HookError {
	if !h.Enabled(name) {
		return nil
	}
	// The app's time starts once it is connected, so that a guest which was slow to connect is not held against it.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(h.timeout(name), func() { cancel(context.DeadlineExceeded) })
	defer timeout.Stop()
	failure := h.attempt(ctx, g, name, body, func() (inTime bool) { return timeout.Reset(h.timeout(name)) })
	if failure != nil && failure.Status == 0 {
		failure.TimedOut = errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	}
	return failure
}

// poll repeats an image hook while the app answers 503 or not at all, until the hook's timeout. It fails with a [*HookError].
func (h Hooks) poll(ctx context.Context, g runtime.Guest, name HookName) error {
	const shortestPause, longestPause = 5 * time.Millisecond, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, h.timeout(name))
	defer cancel()
	var failure *HookError
	for started := time.Now(); ; {
		latest := h.attempt(ctx, g, name, nil, func() bool { return true })
		if latest == nil {
			return nil
		}
		if latest.Status != 0 && latest.Status != http.StatusServiceUnavailable {
			return latest
		}
		// An attempt that the timeout cut short tells less than the one before, unless it is the first to connect.
		if failure == nil || ctx.Err() == nil || (failure.Refused && latest.dialErr == nil) {
			failure = latest
		}
		if !bounded.Sleep(ctx, min(shortestPause+time.Since(started)/10, longestPause)) {
			failure.TimedOut = true
			return failure
		}
	}
}

// attempt uses a new connection: one kept across a suspend may have timed out in the app.
func (h Hooks) attempt(ctx context.Context, g runtime.Guest, name HookName, body []byte, connected func() (inTime bool)) *HookError {
	failure := &HookError{Hook: name, Port: h.Port, Timeout: h.timeout(name)}
	conn, err := g.Dial(ctx, h.Port)
	if err != nil {
		failure.Refused, failure.dialErr = errors.Is(err, runtime.ErrRefused), err
		return failure
	}
	defer conn.Close()
	if !connected() {
		failure.dialErr = context.DeadlineExceeded
		return failure
	}
	if failure.Status, err = h.post(ctx, conn, name, body); err != nil || failure.Status/100 != 2 {
		return failure
	}
	return nil
}

func (h Hooks) post(ctx context.Context, conn net.Conn, name HookName, body []byte) (status int, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://localhost:%d%s%s", h.Port, hookPath, name), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Close = true
	request.Header.Set("User-Agent", "") // AWS sends none
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	var message bytes.Buffer // sent in one piece, for servers that read only once
	if err := request.Write(&message); err != nil {
		return 0, err
	}
	if _, err := message.WriteTo(conn); err != nil {
		return 0, err
	}
	replies := bufio.NewReader(io.LimitReader(conn, maxHookReplyBytes))
	response, err := http.ReadResponse(replies, request)
	for err == nil && response.StatusCode < http.StatusOK { // such as 100 Continue
		response, err = http.ReadResponse(replies, request)
	}
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_ = conn.SetDeadline(time.Now().Add(hookBodyTimeout))
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode, nil
}
