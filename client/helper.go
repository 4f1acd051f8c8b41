package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/remote"
)

func (vm *MicroVM) throughShell() remote.Guest {
	return vm.client.sessions.Guest(remote.MicroVM{ID: vm.ID, Describe: vm.describeForHelper, OpenShell: vm.openForHelper, Helper: helpers.ForAWS})
}

// describeForHelper says of a failure whether to try again.
func (vm *MicroVM) describeForHelper(ctx context.Context) (*lambdamicrovms.GetMicrovmOutput, error) {
	found, err := vm.client.api.GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &vm.ID})
	if err != nil {
		return nil, classifySDKError(markUnknown(err))
	}
	return found, nil
}

// isFinal reports whether AWS has refused a call, and would again.
func isFinal(err error) bool {
	reply, ok := errors.AsType[*smithyhttp.ResponseError](err)
	return ok && reply.HTTPStatusCode()/100 == 4 && reply.HTTPStatusCode() != http.StatusTooManyRequests && !errors.Is(markSDKError(err), ErrThrottled)
}

func classifySDKError(err error) error {
	if isFinal(err) {
		return err
	}
	return &remote.Temporary{Err: err, Crowded: errors.Is(err, ErrThrottled)}
}

// openForHelper opens a shell, and says of a failure whether to try again.
func (vm *MicroVM) openForHelper(ctx context.Context) (io.ReadWriteCloser, error) {
	tokens := vm.shellTransport()
	if _, err := tokens.currentToken(ctx); errors.Is(err, ErrNoShell) {
		return nil, sentinelError{fmt.Errorf("on AWS, commands and files go through a MicroVM's shell, and %s was launched without the SHELL_INGRESS connector\n"+
			"Launch another with `sandpit run` and no --no-shell, with Launch.Shell in Go, or with the connectors HTTP_INGRESS and SHELL_INGRESS", vm.ID), ErrNoShell}
	} else if err != nil {
		return nil, classifySDKError(err)
	}
	socket, response, err := vm.dialShell(ctx, vm.URL().JoinPath("shell"))
	if err == nil {
		return &terminalConn{socket: socket}, nil
	}
	refused, ok := errors.AsType[*shellRefusal](err)
	switch {
	case !ok:
		return nil, &remote.Temporary{Err: err}
	case response.StatusCode == http.StatusTooManyRequests:
		return nil, &remote.Temporary{Crowded: true, Err: sentinelError{errors.New("it has as many connections as AWS allows; " +
			"run fewer commands at once from separate processes, or give the sandbox more memory, which raises the limit"), ErrThrottled}}
	case response.StatusCode == http.StatusForbidden: // the token has expired early, by our clock
		tokens.forgetToken()
	case strings.Contains(refused.reason, "neither /bin/bash nor /bin/sh"): // a sandpit server's words. AWS's are not known
		return nil, sentinelError{errors.New("on AWS, commands and files go through a MicroVM's shell, and its image has none; add bash to the image, and deploy again"), ErrNoShell}
	}
	return nil, &remote.Temporary{Err: fmt.Errorf("its endpoint gave no shell (%s); if the image has no bash, add that and deploy again", response.Status)}
}

// terminalConn is the bytes of a shell's terminal. Unlike a [Shell], it is read as a stream.
type terminalConn struct {
	socket *websocket.Conn
	// message is the one that is being read, or nil.
	message io.Reader
}

func (c *terminalConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if c.message == nil {
			var kind websocket.MessageType
			if kind, c.message, err = c.socket.Reader(context.Background()); err == nil && kind == websocket.MessageText { // the greeting
				_, err = io.Copy(io.Discard, c.message)
				c.message = nil
			}
		} else if n, err = c.message.Read(p); err == io.EOF {
			c.message, err = nil, nil
		}
	}
	if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
		return n, io.EOF
	}
	return n, err
}

func (c *terminalConn) Write(p []byte) (int, error) {
	return len(p), c.socket.Write(context.Background(), websocket.MessageBinary, p)
}

func (c *terminalConn) Close() error { return c.socket.CloseNow() }
