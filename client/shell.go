package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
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
		if vm.client.IsAWS() {
			return nil, sentinelError{errors.New("on AWS a shell is always root's; open it without a user, and run `su` there"), ErrUnsupported}
		}
		address.RawQuery = url.Values{shellUser: {user}}.Encode()
	}
	shellTransport := &transport{vm: vm, port: shellPort, issue: func(ctx context.Context) (map[string]string, error) {
		issued, err := vm.client.api.CreateMicrovmShellAuthToken(ctx, &lambdamicrovms.CreateMicrovmShellAuthTokenInput{
			MicrovmIdentifier: &vm.ID, ExpirationInMinutes: aws.Int32(tokenMinutes),
		})
		if err != nil {
			return nil, err
		}
		return issued.AuthToken, nil
	}}
	if _, err := shellTransport.currentToken(ctx); err != nil { // first, so that a refusal is not buried in the dial's error
		return nil, err
	}
	socket, response, err := websocket.Dial(ctx, address.String(), &websocket.DialOptions{HTTPClient: &http.Client{Transport: shellTransport}})
	if err != nil && response != nil && response.Body != nil {
		reason, _ := io.ReadAll(response.Body) // the library has cut it short
		if response.Header.Get("X-aws-proxy-error") == "OLD_INIT" {
			return nil, sentinelError{errors.New(string(reason)), ErrOldInit}
		}
		return nil, fmt.Errorf("the MicroVM gave no shell (%s): %s", response.Status, cmp.Or(string(reason), "if it is suspended, resume it first"))
	}
	if err != nil {
		return nil, err
	}
	if user != "" && response.Header.Get(shellUser) == "" {
		_ = socket.CloseNow()
		return nil, errors.New("the server is too old to open a shell as another user; upgrade it, or use `sandpit exec --tty --user`")
	}
	socket.SetReadLimit(-1) // messages are streamed
	return &Shell{ctx, socket}, nil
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
