package egress

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

// These tests only ask what would be dialled. Those in cluster_linux_test.go send real traffic.

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// inCluster permits all that an operator can.
var inCluster = Policy{
	Confined: true, Permitted: prefixes("0.0.0.0/0", "127.0.0.0/8", "::/0"),
	Cluster: Cluster{CIDRs: prefixes("10.96.0.0/12", "203.0.113.128/25", "127.0.0.2/32", "2001:db8:7::/48"), Domains: []string{"Cluster.Local."}},
}

func TestNothingOpensAClustersAddresses(t *testing.T) {
	noAddrs := func() ([]netip.Addr, error) { return nil, nil }
	for text, closed := range map[string]bool{
		"10.96.0.1": true, "203.0.113.200": true, "::ffff:10.96.0.1": true, "64:ff9b::203.0.113.200": true, "2001:db8:7::1": true,
		"10.1.0.1": false, "203.0.113.7": false,
	} {
		destination := netip.AddrPortFrom(netip.MustParseAddr(text), 443)
		_, byCIDR := Access{inCluster, allowing("0.0.0.0/0")}.target("", destination, noAddrs)
		_, byName := Access{inCluster, allowing("a.example", "10.0.0.0/8")}.target("a.example", destination, noAddrs)
		byRegistry := Pulls{inCluster, []string{"a.example:443"}}.check("a.example", destination, noAddrs)
		for _, err := range []error{byCIDR, byName, byRegistry} {
			if (err != nil) != closed || closed && !strings.HasSuffix(err.Error(), reasonClusterAddr) {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
}

func TestWhatAPolicyCloses(t *testing.T) {
	server := Policy{Confined: true, Permitted: prefixes("10.1.0.0/16", "fd12::/16")}
	for _, c := range []struct {
		policy       Policy
		closed, open string
	}{
		{inCluster, "10.96.0.1 203.0.113.200 ::ffff:10.96.0.1 2001:db8:7::1", "10.1.0.1 203.0.113.7 2001:db8::1"},
		{server, "10.2.0.1 100.64.0.1 ::ffff:10.2.0.1 fd00::1 127.0.0.1 169.254.7.7", "10.1.0.1 fd12::1 203.0.113.7 2001:db8::1"},
		{Policy{Confined: true, HostPorts: []uint16{80}}, "10.2.0.1", "127.0.0.1"},
		{Policy{}, "169.254.7.7", "10.2.0.1 127.0.0.1"},
	} {
		for texts, want := range map[string]bool{c.closed: true, c.open: false} {
			for text := range strings.FieldsSeq(texts) {
				if c.policy.Closes(netip.MustParseAddr(text)) != want {
					t.Errorf("%s under %+v: want %t", text, c.policy, want)
				}
			}
		}
	}
	if inCluster.Closes(netip.Addr{}) {
		t.Error("an unknown address counts as closed")
	}
}

func TestWhichNamesAreAClusters(t *testing.T) {
	reverse := func(addr string) string { return testkit.Must(dns.ReverseAddr(addr))(t) }
	for name, want := range map[string]bool{
		"cluster.local": true, "a.b.svc.CLUSTER.local.": true, "a.cluster.local..": true, "in-addr.arpa": true, "96.10.in-addr.arpa": true,
		reverse("10.96.0.1"): true, reverse("2001:db8:7::1"): true, "1.0.096.10.in-addr.arpa": true,
		reverse("203.0.113.7"): false, reverse("2001:db8::1"): false, "xcluster.local": false, "cluster.local.example": false, "": false,
	} {
		if inCluster.Cluster.hasName(name) != want || (Cluster{}).hasName(name) {
			t.Errorf("%q: want %t, and only in a cluster", name, want)
		}
	}
	for name, want := range map[string]bool{"postgres": true, "app": true, "kubernetes.default": true, "pypi.org": false, "a.github.io": false, "a.co.za": false, "www.ck": false} {
		if inCluster.Cluster.mayBeShort(name) != want || (Cluster{}).mayBeShort(name) {
			t.Errorf("%q may be short: want %t, and only in a cluster", name, want)
		}
	}
	err := Access{inCluster, allowing("*.cluster.local")}.checkName(rules.Lookup, "a.cluster.local", 0)
	if want := "refused a lookup of a.cluster.local: " + reasonClusterName; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestTheClusterReachesTheBuildersProcess(t *testing.T) {
	var got Access
	testkit.Check(t, json.Unmarshal(testkit.Must(json.Marshal(Access{Policy: inCluster}))(t), &got))
	if !reflect.DeepEqual(got.Policy, inCluster) {
		t.Errorf("got %+v", got.Policy)
	}
}
