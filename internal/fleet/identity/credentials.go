package identity

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// resumableSessions is more than the workers of any fleet.
const resumableSessions = 4096

// Credentials are the key and certificate of one process. They are safe for concurrent use.
// Their configurations give each new connection the latest certificate.
type Credentials struct {
	roots   *Roots
	key     *ecdsa.PrivateKey
	request []byte
	current atomic.Pointer[tls.Certificate]

	// These are nil on a worker, which would otherwise resume a session from before it had joined.
	authority *Authority
	sessions  tls.ClientSessionCache
}

// NewWorker returns credentials with a new key, and no certificate yet.
func NewWorker(roots *Roots) (*Credentials, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	return &Credentials{roots: roots, key: key, request: request}, nil
}

func newGateway(roots *Roots, authority *Authority) (*Credentials, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	c := &Credentials{roots: roots, key: key, authority: authority, sessions: tls.NewLRUClientSessionCache(resumableSessions)}
	return c, c.renew()
}

// Request is what a worker sends for [Authority.IssueWorker].
func (c *Credentials) Request() []byte { return c.request }

// SetCertificate takes the answer to a Request. Connections that are open keep the identity that they began with,
// so a worker must not use those of its join again.
func (c *Credentials) SetCertificate(certificate []byte) error {
	leaf, err := x509.ParseCertificate(certificate)
	if err != nil {
		return fmt.Errorf("read the new certificate: %w", err)
	}
	if !c.key.PublicKey.Equal(leaf.PublicKey) {
		return errors.New("the new certificate is for another key")
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: c.roots.pool}); err != nil {
		return fmt.Errorf("the new certificate is not valid here; check this machine's clock, and its copy of the fleet's CA: %w", err)
	}
	c.current.Store(&tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: c.key, Leaf: leaf})
	return nil
}

// NeedsRenewal reports whether there is no certificate, or half of its life has passed.
func (c *Credentials) NeedsRenewal() bool {
	current := c.current.Load()
	return current == nil || time.Until(current.Leaf.NotAfter) < lifetime/2
}

func (c *Credentials) renew() error {
	certificate, err := c.authority.issue(GatewayHost, &c.key.PublicKey)
	if err != nil {
		return err
	}
	return c.SetCertificate(certificate)
}

func (c *Credentials) certificate() (*tls.Certificate, error) {
	if c.authority != nil && c.NeedsRenewal() {
		if err := c.renew(); err != nil {
			return nil, err
		}
	}
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	return nil, errors.New("this worker has not joined the fleet yet")
}

func (c *Credentials) server(clients tls.ClientAuthType) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate() },
		ClientAuth:     clients,
		ClientCAs:      c.roots.pool,
	}
}

// GatewayServer lets in a client with no certificate, so that it can join. Handlers must check [PeerOf].
func (c *Credentials) GatewayServer() *tls.Config { return c.server(tls.VerifyClientCertIfGiven) }

// WorkerServer lets in only gateways.
func (c *Credentials) WorkerServer() *tls.Config {
	config := c.server(tls.RequireAndVerifyClientCert)
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !PeerOf(&state).Gateway {
			return errors.New("only a gateway may call a worker")
		}
		return nil
	}
	return config
}

// Client checks that the server has the name in the URL: [GatewayHost], or a [WorkerHost].
func (c *Credentials) Client() *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		RootCAs:              c.roots.pool,
		ClientSessionCache:   c.sessions,
		GetClientCertificate: c.clientCertificate,
	}
}

// clientCertificate holds back a worker's certificate if the gateway may find it expired, or no longer trusts its CA.
// That would fail the handshake, and the worker could never join again.
func (c *Credentials) clientCertificate(server *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if c.authority != nil {
		return c.certificate()
	}
	current := c.current.Load()
	if current == nil || time.Until(current.Leaf.NotAfter) < maxSkew || server.SupportsCertificate(current) != nil {
		return &tls.Certificate{}, nil
	}
	return current, nil
}
