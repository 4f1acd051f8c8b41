// Package token makes and checks the tokens that open a MicroVM's endpoint.
//
// A token has the form of AWS's: a compact JWE (RFC 7516) with direct
// encryption under AES-256-GCM. It carries its own grant, so any number can be
// valid at once and nothing need be stored.
package token

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Header is the request header that carries a token, and its key in the API's reply.
const Header = "X-aws-proxy-auth"

// paddedGrantBytes makes tokens as long as AWS's, so that code which stores them is put to the same test.
const paddedGrantBytes = 500

// ErrInvalid is a token that this Issuer did not make.
var ErrInvalid = errors.New("not a valid token")

var encoding = base64.RawURLEncoding.Strict()

// Grant is what a token allows.
type Grant struct {
	MicroVMID string      `json:"vm"`
	Ports     []PortRange `json:"ports"`
	// Shell makes it a token for the shell, which opens no port.
	Shell   bool      `json:"shell,omitempty"`
	Expires time.Time `json:"expires"`
}

// PortRange includes both of its ends.
type PortRange struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

// AllowsPort reports whether any of the grant's ranges holds port.
func (g Grant) AllowsPort(port uint16) bool {
	return slices.ContainsFunc(g.Ports, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}

// Issuer holds a secret key. It is safe for concurrent use.
type Issuer struct {
	aead   cipher.AEAD
	header string
	// linkKey signs preview links.
	linkKey []byte
	// claimKey signs all else.
	claimKey []byte
}

// NewIssuer returns an issuer with a new random key.
func NewIssuer() *Issuer {
	var key [32]byte
	rand.Read(key[:])
	return IssuerOf(key)
}

// IssuerOf returns an issuer that takes the tokens of any other with the same key.
func IssuerOf(key [32]byte) *Issuer {
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another size
	aead, _ := cipher.NewGCM(block)
	id := uuid.NewHash(sha256.New(), uuid.Nil, key[:], 4)
	header := fmt.Appendf(nil, `{"kid":%q,"alg":"dir","enc":"A256GCM"}`, id)
	return &Issuer{aead: aead, header: encoding.EncodeToString(header), linkKey: sign(key[:], []byte("sandpit preview links")), claimKey: sign(key[:], []byte("sandpit claims"))}
}

// SetKey replaces the key. It must come before any other use.
func (i *Issuer) SetKey(key [32]byte) { *i = *IssuerOf(key) }

// Sign returns a signature of any text, which is the same at each call.
func (i *Issuer) Sign(claim string) string {
	return hex.EncodeToString(sign(i.claimKey, []byte(claim)))
}

// Issue returns a token for the grant.
func (i *Issuer) Issue(grant Grant) (string, error) {
	plain, err := json.Marshal(grant)
	if err != nil {
		return "", err
	}
	plain = append(plain, bytes.Repeat([]byte(" "), max(0, paddedGrantBytes-len(plain)))...)
	nonce := make([]byte, i.aead.NonceSize())
	rand.Read(nonce)
	sealed := i.aead.Seal(nil, nonce, plain, []byte(i.header))
	text, tag := sealed[:len(plain)], sealed[len(plain):]
	return strings.Join([]string{i.header, "", encoding.EncodeToString(nonce), encoding.EncodeToString(text), encoding.EncodeToString(tag)}, "."), nil
}

// Open returns a token's grant, whether or not it has expired.
func (i *Issuer) Open(token string) (Grant, error) {
	rest, ours := strings.CutPrefix(token, i.header+"..")
	parts := strings.SplitN(rest, ".", 3)
	if !ours || len(parts) != 3 || strings.ContainsAny(token, "\r\n") { // base64 would skip those
		return Grant{}, ErrInvalid
	}
	nonce, nonceErr := encoding.DecodeString(parts[0])
	text, textErr := encoding.DecodeString(parts[1])
	tag, tagErr := encoding.DecodeString(parts[2])
	if errors.Join(nonceErr, textErr, tagErr) != nil || len(nonce) != i.aead.NonceSize() || len(tag) != i.aead.Overhead() {
		return Grant{}, ErrInvalid
	}
	var grant Grant
	plain, err := i.aead.Open(nil, nonce, append(text, tag...), []byte(i.header))
	if err != nil || json.Unmarshal(plain, &grant) != nil {
		return Grant{}, ErrInvalid
	}
	return grant, nil
}
