package client

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

// trustedRoots returns the roots of AWS_CA_BUNDLE or a profile's ca_bundle, or nil for the system's.
func trustedRoots(settings aws.Config) *x509.CertPool {
	if built, ok := settings.HTTPClient.(*awshttp.BuildableClient); ok {
		if config := built.GetTransport().TLSClientConfig; config != nil {
			return config.RootCAs
		}
	}
	return nil
}

// asServer accepts a certificate for either the server's name or the endpoint's, since the connection goes to the server.
// The server then needs no wildcard certificate.
func asServer(name string, roots *x509.CertPool) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection does it
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf, options := state.PeerCertificates[0], x509.VerifyOptions{DNSName: name, Roots: roots, Intermediates: x509.NewCertPool()}
			if state.ServerName != "" && leaf.VerifyHostname(state.ServerName) == nil {
				options.DNSName = state.ServerName
			}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := leaf.Verify(options)
			return err
		},
	}
}
