package rules

import (
	"encoding/pem"
	"net/http"
)

// APIEndpoint is where a guest finds [Grant.API].
const APIEndpoint = "http://169.254.169.252"

// Grant is what one guest is allowed, within the operator's policy.
// Its JSON, which is for the builder's process, holds secrets.
type Grant struct {
	Rules Rules
	// Image, unless nil, is what Rules were before a launch narrowed them. It only explains refusals.
	Image *Rules `json:"-"`
	// Authority is needed for secrets. Without one, their hosts cannot be reached over TLS.
	Authority *Authority
	// API answers at [APIEndpoint], which is closed if it is nil.
	API http.Handler `json:"-"`
	// Metadata, unless nil, takes the place of the guest's own metadata service.
	Metadata http.Handler `json:"-"`
}

// Authority is the CA that signs the gateway's certificates for the hosts of secrets. Only its key is stored. Each set of hosts
// has its own root certificate for that key, which is good for those hosts alone and is the same each time.
type Authority struct {
	// Key is in PKCS #8. No guest may see it.
	Key []byte
	// Root is the certificate for the image's secrets, in DER.
	Root []byte
	// LaunchRoot, unless nil, is a second one, for the hosts that only a launch has secrets for.
	LaunchRoot []byte `json:",omitempty"`
}

// RootPEM returns what a guest must trust, or "" for no authority.
func (a *Authority) RootPEM() string {
	if a == nil {
		return ""
	}
	return certificatePEM(a.Root)
}

// LaunchRootPEM returns what a guest must trust besides, or "" for nothing.
func (a *Authority) LaunchRootPEM() string { return certificatePEM(a.LaunchRoot) }

func certificatePEM(der []byte) string {
	if der == nil {
		return ""
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
