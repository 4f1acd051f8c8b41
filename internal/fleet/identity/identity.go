// Package identity is mutual TLS 1.3 between gateways and workers, from one CA whose key only gateways hold.
//
// A certificate has one DNS name, which says who its holder is: [GatewayHost], or a [WorkerHost]. A client puts that
// name in its URL, and dials the address itself. So it never talks to another worker that has since taken the address.
// Nothing is revoked: a certificate lasts a day, and the gateway decides whether a worker still belongs to the fleet.
package identity

import (
	"crypto/tls"
	"crypto/x509"
	"regexp"
	"strings"
)

// No resolver answers for these names (RFC 6761).
const (
	// GatewayHost is the name of every gateway.
	GatewayHost  = "gateway.sandpit.invalid"
	workerSuffix = ".worker.sandpit.invalid"
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// WorkerHost is the name of one worker, whose id is a lower-case DNS label.
func WorkerHost(id string) string { return id + workerSuffix }

// WorkerOfHost undoes [WorkerHost]. It returns "" for any other name, and for one with a port.
func WorkerOfHost(host string) string {
	if id, ok := strings.CutSuffix(host, workerSuffix); ok && dnsLabel.MatchString(id) {
		return id
	}
	return ""
}

// Peer is the other end of a connection. The zero value has proved nothing.
type Peer struct {
	Gateway bool
	// Worker is its id, if it is one.
	Worker string
}

// PeerOf says who made the handshake. That holds for as long as the connection lasts. The state may be nil.
func PeerOf(state *tls.ConnectionState) Peer {
	if state == nil || len(state.VerifiedChains) == 0 {
		return Peer{}
	}
	return holderOf(state.VerifiedChains[0][0])
}

func holderOf(certificate *x509.Certificate) Peer {
	if len(certificate.DNSNames) != 1 {
		return Peer{}
	}
	name := certificate.DNSNames[0]
	return Peer{Gateway: name == GatewayHost, Worker: WorkerOfHost(name)}
}
