package egress

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

func TestAuthorityLastsAndVouchesForItsHostsAlone(t *testing.T) {
	keyFile, secrets := filepath.Join(t.TempDir(), "key"), []rules.Secret{{Host: "api.example"}}
	open := func() *rules.Authority {
		key, err := MakeAuthorityKey(keyFile)
		if err != nil {
			t.Fatal(err)
		}
		authority, err := key.Authority(secrets)
		if err != nil {
			t.Fatal(err)
		}
		return authority
	}
	first, later := open(), open()
	if first.RootPEM() != later.RootPEM() {
		t.Error("the root certificate changed")
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(first.RootPEM()))
	for host, trusted := range map[string]bool{"api.example": true, "bank.example": false} {
		issued, err := issueCertificate(later, host)
		if err != nil {
			t.Fatal(err)
		}
		leaf, _ := x509.ParseCertificate(issued.Certificate[0])
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != trusted {
			t.Errorf("%s: %v", host, err)
		}
	}

	if err := os.WriteFile(keyFile, []byte("rubbish"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := MakeAuthorityKey(keyFile); err == nil || !strings.Contains(err.Error(), keyFile) {
		t.Errorf("a damaged key gave %v", err)
	}
}
