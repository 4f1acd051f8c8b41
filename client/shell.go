package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

const (
	// shellPort is the one in AWS's examples.
	shellPort = 8022
	// shellUser is a query parameter, and the header with which the server confirms it.
	shellUser = "X-Sandpit-User"
)

// Shell is a terminal in a MicroVM. One goroutine may read it while others write.
type Shell struct {
	ctx    context.Context
	socket *websocket.Conn
}

// Shell opens a terminal for root that lasts until ctx ends. The MicroVM needs the SHELL_INGRESS connector.
func (vm *MicroVM) Shell(ctx context.Context) (*Shell, error) { return vm.ShellAs(ctx, "") }

// ShellAs is [MicroVM.Shell] for a user, given as in a Dockerfile's USER. On AWS it fails with [ErrUnsupported], unless user is empty.
func (vm *MicroVM) ShellAs(ctx context.Context, user string) (*Shell, error) {
	address := vm.URL().JoinPath("shell")
	if user != "" {
		if vm.client.onAWS(ctx) {
			return nil, sentinelError{errors.New("on AWS a shell is always root's; open it without a user, and run `su` there"), ErrUnsupported}
		}
		address.RawQuery = url.Values{shellUser: {user}}.Encode()
	}
	vm.shellTransport().forgetToken()                                // so that the key is checked for each shell
	if _, err := vm.shellTransport().currentToken(ctx); err != nil { // first, so that a refusal is not buried in the dial's error
		return nil, err
	}
	socket, response, err := vm.dialShell(ctx, address)
	if refused, ok := errors.AsType[*shellRefusal](err); ok && response.Header.Get(ErrorHeader) == "OLD_INIT" {
		return nil, sentinelError{errors.New(refused.reason), ErrOldInit}
	} else if err != nil {
		return nil, err
	}
	if user != "" && response.Header.Get(shellUser) == "" {
		_ = socket.CloseNow()
		return nil, errors.New("the server is too old to open a shell as another user; upgrade it, or use `sandpit exec --tty --user`")
	}
	return &Shell{ctx, socket}, nil
}

// shellKey is the shell's among a MicroVM's transports.
type shellKey struct{}

func (vm *MicroVM) shellTransport() *transport {
	kept, _ := vm.transports.LoadOrStore(shellKey{}, &transport{vm: vm, port: shellPort, issue: vm.issueShellToken})
	return kept.(*transport)
}

func (vm *MicroVM) issueShellToken(ctx context.Context) (map[string]string, error) {
	issued, err := vm.client.api.CreateMicrovmShellAuthToken(ctx, &lambdamicrovms.CreateMicrovmShellAuthTokenInput{
		MicrovmIdentifier: &vm.ID, ExpirationInMinutes: aws.Int32(tokenMinutes),
	})
	if invalid, ok := errors.AsType[*types.ValidationException](err); ok && strings.Contains(invalid.ErrorMessage(), arn.ShellIngress) {
		return nil, sentinelError{err, ErrNoShell}
	} else if err != nil {
		return nil, err
	}
	return issued.AuthToken, nil
}

// shellRefusal is the endpoint's answer, in place of a WebSocket.
type shellRefusal struct{ status, reason string }

func (r *shellRefusal) Error() string {
	return fmt.Sprintf("the MicroVM gave no shell (%s): %s", r.status, cmp.Or(r.reason, "if it is suspended, resume it first"))
}

// dialShell returns the response with a [*shellRefusal] too. ctx bounds only the handshake.
func (vm *MicroVM) dialShell(ctx context.Context, address *url.URL) (*websocket.Conn, *http.Response, error) {
	socket, response, err := websocket.Dial(ctx, address.String(), &websocket.DialOptions{HTTPClient: &http.Client{Transport: vm.shellTransport()}})
	if err != nil && response != nil && response.Body != nil {
		reason, _ := io.ReadAll(response.Body) // the library has cut it short
		return nil, response, &shellRefusal{response.Status, string(reason)}
	} else if err != nil {
		return nil, nil, err
	}
	socket.SetReadLimit(-1) // messages are streamed
	return socket, response, nil
}

// WriteTo copies the terminal's output until the shell exits.
func (s *Shell) WriteTo(w io.Writer) (total int64, err error) {
	for {
		kind, message, err := s.socket.Reader(s.ctx)
		if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
			return total, nil
		}
		if err != nil {
			return total, errors.New("the connection to the shell was lost; the MicroVM may have been suspended or terminated")
		}
		to := w
		if kind == websocket.MessageText { // the greeting
			to = io.Discard
		}
		n, err := io.Copy(to, message)
		total += n
		if err != nil {
			return total, err
		}
	}
}

// Write sends keystrokes to the terminal.
func (s *Shell) Write(keys []byte) (int, error) {
	return len(keys), s.socket.Write(s.ctx, websocket.MessageBinary, keys)
}

// Resize sets the terminal's size.
func (s *Shell) Resize(columns, rows int) error {
	return wsjson.Write(s.ctx, s.socket, struct {
		Type    string `json:"type"`
		Columns int    `json:"cols"`
		Rows    int    `json:"rows"`
	}{"resize", columns, rows})
}

// Close closes the connection.
func (s *Shell) Close() error { return s.socket.CloseNow() }
