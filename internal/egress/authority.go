package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// leafLifetime applies both before and after now, in case a guest's clock is wrong.
const leafLifetime = 7 * 24 * time.Hour

// AuthorityKey is the key of an [rules.Authority].
type AuthorityKey struct {
	der    []byte
	signer *ecdsa.PrivateKey
}

// ReadAuthorityKey makes no file. If there is none, the error matches [fs.ErrNotExist].
func ReadAuthorityKey(path string) (*AuthorityKey, error) {
	text, err := state.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var a rules.Authority
	if block, _ := pem.Decode(text); block != nil {
		a.Key = block.Bytes
	}
	signer, err := signerOf(&a)
	if err != nil {
		return nil, fmt.Errorf("%s holds no key", path)
	}
	return &AuthorityKey{a.Key, signer}, nil
}

// MakeAuthorityKey is ReadAuthorityKey, but first makes the file if there is none.
func MakeAuthorityKey(path string) (*AuthorityKey, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createKey(path); err != nil {
			return nil, err
		}
	}
	return ReadAuthorityKey(path)
}

// Authority returns the authority for the hosts of an image's secrets, and of any that a launch adds.
//
// The launch's hosts have a root of their own, so that an app which has loaded the image's can still use that. It
// has another name, since a client may try only the first root that has an issuer's name.
func (k *AuthorityKey) Authority(secrets []rules.Secret, ofLaunch ...rules.Secret) (a *rules.Authority, err error) {
	a = &rules.Authority{Key: k.der}
	added := slices.DeleteFunc(slices.Clone(ofLaunch), func(s rules.Secret) bool { return rules.Rules{Secrets: secrets}.Lists(s.Host) })
	if len(added) > 0 {
		a.LaunchRoot, err = k.selfSign(rootFor("sandpit egress CA for one launch", added))
	}
	if err == nil && (len(secrets) > 0 || len(added) == 0) {
		a.Root, err = k.selfSign(rootFor("sandpit egress CA", secrets))
	}
	return a, err
}

func (k *AuthorityKey) selfSign(template *x509.Certificate) ([]byte, error) {
	return x509.CreateCertificate(nil, template, template, k.signer.Public(), k.signer) // with no randomness, RFC 6979 signs
}

// Owns reports whether a certificate from [rules.Authority.RootPEM] is for this key.
func (k *AuthorityKey) Owns(rootPEM string) bool {
	block, _ := pem.Decode([]byte(rootPEM))
	if block == nil {
		return false
	}
	root, err := x509.ParseCertificate(block.Bytes)
	return err == nil && k.signer.PublicKey.Equal(root.PublicKey)
}

// NewAuthorityKeyFile returns the content of a file that has a new key.
func NewAuthorityKeyFile() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// createKey leaves in place a key that another process has made meanwhile.
func createKey(path string) error {
	content, err := NewAuthorityKeyFile()
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsutil.Sync(filepath.Dir(path))
}

func rootFor(name string, secrets []rules.Secret) *x509.Certificate {
	var hosts []string
	for _, secret := range secrets {
		hosts = append(hosts, rules.Canonical(secret.Host))
	}
	slices.Sort(hosts)
	hosts = slices.Compact(hosts)
	serial := sha256.Sum256(fmt.Append(nil, hosts))
	return &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]),
		Subject:      pkix.Name{CommonName: name},
		NotBefore:    time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never"

		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage:            x509.KeyUsageCertSign,
		PermittedDNSDomains: hosts,
		ExcludedIPRanges: []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)},
			{IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)},
		},
	}
}

func signerOf(a *rules.Authority) (*ecdsa.PrivateKey, error) {
	parsed, err := x509.ParsePKCS8PrivateKey(a.Key)
	if key, ok := parsed.(*ecdsa.PrivateKey); ok {
		return key, nil
	}
	return nil, errors.Join(errors.New("the CA has no ECDSA key"), err)
}

func issuerFor(a *rules.Authority, host string) (*x509.Certificate, error) {
	if a.LaunchRoot != nil {
		if root, err := x509.ParseCertificate(a.LaunchRoot); err != nil || slices.Contains(root.PermittedDNSDomains, rules.Canonical(host)) {
			return root, err
		}
	}
	return x509.ParseCertificate(a.Root)
}

// issueCertificate makes a server's certificate. It is not cached, since making it costs less than the handshake.
func issueCertificate(a *rules.Authority, host string) (*tls.Certificate, error) {
	if a == nil {
		return nil, errors.New("sandpit's CA could not be read")
	}
	signer, err := signerOf(a)
	if err != nil {
		return nil, err
	}
	root, err := issuerFor(a, host)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "sandpit egress gateway"},
		DNSNames:    []string{host},
		NotBefore:   time.Now().Add(-leafLifetime),
		NotAfter:    time.Now().Add(leafLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, root, key.Public(), signer)
	return &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: key}, err
}
