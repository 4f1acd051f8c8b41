package e2b

import (
	"cmp"
	"context"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

const (
	unaryType, streamType = "application/json", "application/connect+json"
	// maxKeepalive is less than the SDKs ask for, since proxies close a stream that is quiet for a minute, or for half of one.
	maxKeepalive = 20 * time.Second
)

var errDeadline = errorf(http.StatusGatewayTimeout, "context deadline exceeded")

// rpcError is an error in the form of the Connect protocol, whose codes are strings.
type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var rpcCodes = map[int]string{
	http.StatusBadRequest: "invalid_argument", http.StatusUnauthorized: "unauthenticated", http.StatusForbidden: "permission_denied",
	http.StatusNotFound: "not_found", http.StatusConflict: "already_exists", http.StatusTooManyRequests: "resource_exhausted",
	http.StatusInsufficientStorage: "resource_exhausted", http.StatusNotImplemented: "unimplemented", http.StatusBadGateway: "unavailable",
	http.StatusServiceUnavailable: "unavailable", http.StatusGatewayTimeout: "deadline_exceeded",
}

func (e *apiError) rpc() *rpcError { return &rpcError{cmp.Or(rpcCodes[e.Code], "internal"), e.Message} }

type empty struct{}

// user is the guest's user that a call acts as, or empty for the template's. It is no credential.
func (c *call) user() string {
	name, _, _ := c.r.BasicAuth()
	return name
}

// timeout is zero if the call has none.
func (c *call) timeout() (time.Duration, error) {
	timeout, err := time.ParseDuration(cmp.Or(c.r.Header.Get("Connect-Timeout-Ms"), "0") + "ms")
	if err != nil || timeout < 0 {
		return 0, fault.Invalid.Errorf("Connect-Timeout-Ms must be a number of milliseconds.")
	}
	return timeout, nil
}

// beginRPC checks the headers, and gives the call its timeout.
func (c *call) beginRPC(contentType string) (cancel func(), err error) {
	if given, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); given != contentType {
		return nil, errorf(http.StatusUnsupportedMediaType, "This call takes %s, and not %.50q. sandpit does not support binary protobuf.", contentType, given)
	}
	timeout, err := c.timeout()
	if timeout == 0 {
		return func() {}, err
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx(), timeout, errDeadline)
	c.r = c.r.WithContext(ctx)
	return cancel, nil
}

// unary serves a method that takes one message, and returns one.
func unary[Input, Output any](s *Server, method func(*call, Input) (Output, error)) func(*call) error {
	return func(c *call) error {
		cancel, err := c.beginRPC(unaryType)
		if err != nil {
			return err
		}
		defer cancel()
		var input Input
		var output Output
		if err = c.decode(&input); err == nil {
			output, err = method(c, input)
		}
		if c.lateError = err; err != nil {
			refusal := s.explain(c, err)
			return c.reply(refusal.Code, refusal.rpc())
		}
		return c.reply(http.StatusOK, output)
	}
}

// stream is the two sides of a streaming call.
type stream struct{ *call }

// receive returns io.EOF after the last message.
func (s stream) receive(message any) error {
	data, err := readFrame(s.r.Body)
	if err != nil {
		return err
	}
	return unmarshal(data, message)
}

func (s stream) send(messages ...any) error {
	var frames []byte
	for _, message := range messages {
		frames = appendFrame(frames, 0, message)
	}
	return s.write(frames)
}

func (s stream) write(frames []byte) error {
	if _, err := s.w.Write(frames); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

// keepalive is how long the stream may be quiet.
func (s stream) keepalive() time.Duration {
	if seconds, err := strconv.ParseUint(s.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		return min(time.Duration(seconds)*time.Second, maxKeepalive)
	}
	return maxKeepalive
}

// streaming serves a method whose status is always 200, and whose outcome is in its last frame.
func (s *Server) streaming(method func(stream) error) func(*call) error {
	return func(c *call) error {
		cancel, err := c.beginRPC(streamType)
		if err != nil {
			return err
		}
		defer cancel()
		defer bounded.AfterFunc(c.ctx(), c.cut)()              // at its timeout or its sandbox's end, even if the client has stopped reading
		_ = http.NewResponseController(c.w).EnableFullDuplex() // so that an error need not wait for the request's end; HTTP/2 always is
		c.w.Header().Set("Content-Type", streamType)
		var end struct {
			Error *rpcError `json:"error,omitempty"`
		}
		// A client that leaves a command running has done nothing wrong.
		if err := method(stream{c}); err != nil && context.Cause(c.ctx()) != context.Canceled {
			c.lateError, end.Error = err, s.explain(c, err).rpc()
			passthrough.Abandon(c.w, c.r) // which does nothing once the reply has begun
		}
		_ = stream{c}.write(appendFrame(nil, endOfStream, end)) // the client may have left
		return nil
	}
}

// serverStream serves a method that takes one message, and sends many.
func serverStream[Input any](s *Server, method func(stream, Input) error) func(*call) error {
	return s.streaming(func(out stream) error {
		var input Input
		if err := out.receive(&input); err == io.EOF {
			return fault.Invalid.Errorf("The request has no message.")
		} else if err != nil {
			return err
		}
		// Only after the body's end does net/http notice a client that has left.
		if _, err := readFrame(out.r.Body); err != io.EOF {
			return fault.Invalid.Errorf("The request goes on after its one message.")
		}
		return method(out, input)
	})
}
