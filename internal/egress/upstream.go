package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// upstream is one HTTP proxy. Its URL may hold a password, so messages have only its address.
type upstream struct {
	// variable is the environment variable that names it.
	variable string
	// url is nil if the variable's value is not a URL.
	url *url.URL
}

// parseUpstream returns nil for an empty value, and for a SOCKS proxy.
func parseUpstream(variable, value string) *upstream {
	if value == "" || strings.HasPrefix(strings.ToLower(value), "socks") && strings.Contains(value, "://") {
		return nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	parsed, err := url.Parse(value)
	// A password with a bare /, ? or # would be read as the host and what follows it.
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" ||
		strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		parsed = nil
	}
	return &upstream{variable, parsed}
}

func (u *upstream) address() string { return net.JoinHostPort(u.url.Hostname(), PortOf(u.url)) }

// basicToken is the user and password as they are sent.
func (u *upstream) basicToken() string {
	password, _ := u.url.User.Password()
	return base64.StdEncoding.EncodeToString([]byte(u.url.User.Username() + ":" + password))
}

// proxyError is a proxy's failure, in words that a guest may see.
type proxyError string

func (e proxyError) Error() string { return string(e) }

func (u *upstream) errorf(format string, args ...any) error {
	return proxyError(fmt.Sprintf("the proxy at %s %s", u.address(), fmt.Sprintf(format, args...)))
}

// statusError leaves out the proxy's own text, which may quote the request and so the password.
func (u *upstream) statusError(status int) error {
	advice := "check the name and the port"
	switch {
	case status == http.StatusProxyAuthRequired && u.url.User == nil:
		advice = "put user:password@ before the host in " + u.variable
	case status == http.StatusProxyAuthRequired:
		advice = "check the user and password in " + u.variable + ", which are sent by Basic authentication"
	case status < http.StatusInternalServerError:
		advice = "have it allow that host and port, or add the host to NO_PROXY"
	}
	return u.errorf("answered %d %s; %s", status, http.StatusText(status), advice)
}

// dial connects to the proxy itself, which is the operator's and so may be at any address.
func (u *upstream) dial(ctx context.Context) (halfCloser, error) {
	if u.url == nil {
		return nil, proxyError(u.variable + " is not a proxy's URL; write it as http://user:password@host:port, with the password percent-encoded")
	}
	dialer := &net.Dialer{Timeout: dialTimeout}
	dial := dialer.DialContext
	if u.url.Scheme == "https" {
		dial = (&tls.Dialer{NetDialer: dialer}).DialContext
	}
	conn, err := dial(ctx, "tcp", u.address())
	if err != nil {
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err // without the address again
		}
		return nil, cmp.Or(context.Cause(ctx), u.errorf("cannot be reached (%v); check %s", err, u.variable))
	}
	return conn.(halfCloser), nil
}

// tunnel asks for a connection to a host and port: https://www.rfc-editor.org/rfc/rfc9110#name-connect.
func (u *upstream) tunnel(ctx context.Context, destination string) (halfCloser, error) {
	conn, err := u.dial(ctx)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(dialTimeout)) // a read reports a closed connection
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	server := &peekConn{halfCloser: conn}
	err = u.requestTunnel(server, destination)
	cancelled := !stopWatching()
	if cancelled || err != nil {
		conn.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	_ = conn.SetDeadline(time.Time{})
	return server, nil
}

// requestTunnel leaves in conn.ahead whatever the server has sent along with the proxy's answer.
func (u *upstream) requestTunnel(conn *peekConn, destination string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: destination}, Host: destination, Header: http.Header{}}
	if u.url.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+u.basicToken())
	}
	_ = request.Write(conn) // the read fails too
	read := &lookahead{peekConn: conn}
	reader := bufio.NewReader(read)
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // what follows is the tunnel
	if err != nil {
		return u.errorf("gave no valid answer to CONNECT; check %s", u.variable)
	}
	if response.StatusCode/100 != 2 {
		return u.statusError(response.StatusCode)
	}
	conn.ahead = conn.ahead[read.offset-reader.Buffered():]
	return nil
}
