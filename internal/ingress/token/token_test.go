package token

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

var grant = Grant{MicroVMID: "microvm-1", Ports: []PortRange{{80, 80}, {8000, 8002}}, Expires: time.Unix(1800000000, 0).UTC()}

func TestTokenCarriesItsGrant(t *testing.T) {
	issuer := NewIssuer()
	issued, _ := issuer.Issue(grant)
	if opened, err := issuer.Open(issued); err != nil || !reflect.DeepEqual(opened, grant) {
		t.Errorf("got %+v, %v", opened, err)
	}
	if parts := strings.Split(issued, "."); len(parts) != 5 || parts[1] != "" || len(issued) < 760 || len(issued) > 870 {
		t.Errorf("%s does not look like AWS's", issued)
	}
	if _, err := NewIssuer().Open(issued); err == nil {
		t.Error("another issuer took the token")
	}
	for port, want := range map[uint16]bool{79: false, 80: true, 8000: true, 8002: true, 8003: false} {
		if grant.AllowsPort(port) != want {
			t.Errorf("port %d: want %v", port, want)
		}
	}
}

// FuzzOpen replaces part of a good token, which must spoil it.
func FuzzOpen(f *testing.F) {
	for at := uint(0); at < 820; at += 13 {
		f.Add(at, uint(1), "A")
		f.Add(at, uint(900), "")
		f.Add(at, uint(0), "\n")
	}
	issuer := NewIssuer()
	issued, _ := issuer.Issue(grant)
	f.Fuzz(func(t *testing.T, at, length uint, replacement string) {
		at %= uint(len(issued))
		changed := issued[:at] + replacement + issued[at+min(length, uint(len(issued))-at):]
		if _, err := issuer.Open(changed); (err == nil) != (changed == issued) {
			t.Errorf("%q: %v", changed, err)
		}
	})
}
