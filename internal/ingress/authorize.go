package ingress

import (
	"cmp"
	"crypto/subtle"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
)

// A browser cannot set headers on a WebSocket, so it offers these subprotocols instead.
const (
	protocolHeader = "Sec-WebSocket-Protocol"
	ownProtocol    = "lambda-microvms"
	tokenProtocol  = ownProtocol + ".authentication."
	portProtocol   = ownProtocol + ".port."
)

// refusal is an answer of the endpoint's own.
type refusal struct {
	status        int
	code, message string
}

func forbidden(message string) *refusal {
	return &refusal{http.StatusForbidden, Unauthorized, message}
}

var wrongMicroVM = forbidden("Token authentication failed")

// access is what a request may reach.
type access struct {
	// shell is set instead of port.
	shell bool
	port  uint16
	offer offer
	// visit is nil for a request with a token.
	visit *Visit
}

// offer is a WebSocket handshake's subprotocols.
type offer struct {
	// ours says that ownProtocol is among them.
	ours          bool
	tokens, ports []string
	// others is the rest, as a header. A slice of many short names would be many times as large.
	others []byte
}

func isWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

func offerOf(r *http.Request) (o offer) {
	if !isWebSocket(r) {
		return o
	}
	for name := range strings.SplitSeq(strings.Join(r.Header.Values(protocolHeader), ","), ",") {
		name = strings.TrimSpace(name)
		if text, ok := strings.CutPrefix(name, tokenProtocol); ok {
			o.tokens = append(o.tokens, text)
		} else if text, ok := strings.CutPrefix(name, portProtocol); ok {
			o.ports = append(o.ports, text)
		} else if name == ownProtocol {
			o.ours = true
		} else if name != "" {
			if len(o.others) > 0 {
				o.others = append(o.others, ", "...)
			}
			o.others = append(o.others, name...)
		}
	}
	return o
}

type openedToken struct {
	text  []byte
	grant token.Grant
}

func (e *endpoint) open(text string) (token.Grant, error) {
	if latest := e.latest.Load(); latest != nil && subtle.ConstantTimeCompare(latest.text, []byte(text)) == 1 {
		return latest.grant, nil
	}
	grant, err := e.Tokens.Open(text)
	if err == nil {
		e.latest.Store(&openedToken{[]byte(text), grant})
	}
	return grant, err
}

// authorize checks the token, then the port's form, then its scope.
func (e *endpoint) authorize(r *http.Request) (access, *refusal) {
	a := access{offer: offerOf(r), port: engine.DefaultPort}
	if len(a.offer.tokens) > 1 || (!a.offer.ours && len(a.offer.tokens)+len(a.offer.ports) > 0) {
		return a, &refusal{status: http.StatusBadRequest, message: "Offer one token, together with the subprotocol " + ownProtocol}
	}
	grant, err := e.open(cmp.Or(r.Header.Get(token.Header), strings.Join(a.offer.tokens, "")))
	switch {
	case err != nil:
		return a, forbidden("Request missing authentication")
	case grant.MicroVMID != e.vm.ID:
		return a, wrongMicroVM
	case time.Now().After(grant.Expires):
		return a, forbidden("Token has expired")
	case arn.HasConnector(e.vm.IngressConnectors, arn.NoIngress), !grant.Shell && !OpensPorts(e.vm):
		return a, forbidden("The MicroVM's ingress network connectors do not allow this")
	case grant.Shell && !isWebSocket(r):
		return a, &refusal{status: http.StatusBadGateway, code: AppConnectFailed}
	case grant.Shell:
		a.shell = true
		return a, nil
	}

	ports := r.Header.Values(PortHeader)
	if len(ports) == 0 {
		ports = a.offer.ports
	}
	if len(ports) > 0 {
		port, err := strconv.ParseUint(ports[0], 10, 16)
		if err != nil || port == 0 || len(ports) > 1 {
			return a, &refusal{status: http.StatusBadRequest, message: "The port must be one number from 1 to 65535"}
		}
		a.port = uint16(port)
	}
	if !grant.AllowsPort(a.port) {
		return a, forbidden("Access to port denied")
	}
	return a, nil
}
