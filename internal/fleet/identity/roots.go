package identity

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

const certificateBlock = "CERTIFICATE"

// Roots are the CAs that a gateway or a worker trusts.
type Roots struct {
	certificates []*x509.Certificate
	pool         *x509.CertPool
}

// LoadRoots reads a PEM file. During a rotation it has both the old CA and the new.
func LoadRoots(certFile string) (*Roots, error) {
	text, err := os.ReadFile(certFile)
	if err != nil {
		return nil, fmt.Errorf("read the fleet's CA certificate: %w", err)
	}
	roots := &Roots{pool: x509.NewCertPool()}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificateBlock {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("read the fleet's CA certificate %s: %w", certFile, err)
		}
		if !certificate.IsCA {
			return nil, fmt.Errorf("the certificate %q in %s is not a CA's; make one with basicConstraints CA:TRUE", certificate.Subject, certFile)
		}
		roots.certificates = append(roots.certificates, certificate)
		roots.pool.AddCert(certificate)
	}
	if len(roots.certificates) == 0 {
		return nil, fmt.Errorf("%s has no certificate; it must have the fleet's CA, in PEM", certFile)
	}
	return roots, nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der})
}
