package token

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"time"
)

// A link's label is its id in hexadecimal, a hyphen, and its expiry and signature in base32.
const linkIDBytes, expiryBytes, signatureBytes = 6, 4, 16

var (
	labelForm     = regexp.MustCompile(`^([0-9a-f]{12})-([0-9a-z]{32})$`)
	labelEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)
)

// NewLinkID returns an id for a preview link. It is no secret.
func NewLinkID() string {
	var id [linkIDBytes]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// IsLabel reports whether text has the form of a link's label.
func IsLabel(text string) bool { return labelForm.MatchString(text) }

// Label returns the part of a host name that opens a preview link. It is the same at each call, so it need not be
// stored. It carries its expiry, to the second, so an expired link can be told from an unknown one for ever.
func (i *Issuer) Label(id string, expires time.Time) string {
	expiry := binary.BigEndian.AppendUint32(nil, uint32(expires.Unix()))
	signature := sign(i.linkKey, append([]byte(id), expiry...))[:signatureBytes]
	return id + "-" + labelEncoding.EncodeToString(append(expiry, signature...))
}

// OpenLabel is the reverse of Label, whether or not the link has expired.
func (i *Issuer) OpenLabel(label string) (id string, expires time.Time, err error) {
	parts := labelForm.FindStringSubmatch(label)
	if parts == nil {
		return "", expires, ErrInvalid
	}
	secret, err := labelEncoding.DecodeString(parts[2])
	if err != nil {
		return "", expires, ErrInvalid
	}
	id, expires = parts[1], time.Unix(int64(binary.BigEndian.Uint32(secret[:expiryBytes])), 0)
	if !hmac.Equal([]byte(label), []byte(i.Label(id, expires))) {
		return "", time.Time{}, ErrInvalid
	}
	return id, expires, nil
}

func sign(key, message []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(message)
	return mac.Sum(nil)
}
