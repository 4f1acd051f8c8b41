package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	lifetime = 24 * time.Hour
	// maxSkew is how far the clocks of two machines may differ.
	maxSkew = time.Hour
	// authorityYears is the life of a CA from WriteAuthority.
	authorityYears = 10
)

// Authority issues certificates. It is safe for concurrent use.
type Authority struct {
	certificate *x509.Certificate
	key         crypto.PrivateKey
	gateway     *Credentials
}

// LoadAuthority reads PEM files. It trusts every CA in certFile, and issues from the one whose key it has.
func LoadAuthority(certFile, keyFile string) (*Authority, error) {
	roots, err := LoadRoots(certFile)
	if err != nil {
		return nil, err
	}
	keyPEM, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("read the fleet's CA key: %w", err)
	}
	var pair tls.Certificate
	for _, certificate := range roots.certificates {
		if pair, err = tls.X509KeyPair(certificatePEM(certificate.Raw), keyPEM); err != nil {
			continue
		}
		a := &Authority{certificate: certificate, key: pair.PrivateKey}
		if a.gateway, err = newGateway(roots, a); err == nil {
			return a, nil
		}
	}
	return nil, fmt.Errorf("%s must be the key of a current CA in %s: %w", keyFile, certFile, err)
}

// Gateway returns this gateway's credentials, which renew themselves.
func (a *Authority) Gateway() *Credentials { return a.gateway }

// IssueWorker answers a [Credentials.Request], of which it takes only the key. The caller must know that the worker has that id.
func (a *Authority) IssueWorker(id string, request []byte) (certificate []byte, err error) {
	if !dnsLabel.MatchString(id) {
		return nil, fmt.Errorf("the worker's id %.100q is not a lower-case DNS label", id)
	}
	parsed, err := x509.ParseCertificateRequest(request)
	if err != nil {
		return nil, fmt.Errorf("read the worker's certificate request: %w", err)
	}
	key, ok := parsed.PublicKey.(*ecdsa.PublicKey)
	if !ok {
		return nil, errors.New("the worker's certificate request must have an ECDSA key")
	}
	if err := parsed.CheckSignature(); err != nil {
		return nil, fmt.Errorf("check the worker's certificate request: %w", err)
	}
	return a.issue(WorkerHost(id), key)
}

func (a *Authority) issue(host string, key *ecdsa.PublicKey) ([]byte, error) {
	now := time.Now()
	if now.After(a.certificate.NotAfter) {
		return nil, fmt.Errorf("the fleet's CA expired on %s; give the gateways and workers a new one", a.certificate.NotAfter.Format(time.DateOnly))
	}
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		DNSNames:              []string{host},
		NotBefore:             now.Add(-maxSkew),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, a.certificate, key, a.key)
}

func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// WriteAuthority makes a new CA, and writes it as [LoadAuthority] reads it.
func WriteAuthority(certFile, keyFile string) error {
	key, err := newKey()
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "sandpit fleet " + rand.Text()[:8]},
		NotBefore:             now.Add(-maxSkew),
		NotAfter:              now.AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return err
	}
	return os.WriteFile(certFile, certificatePEM(certificate), 0o644)
}
