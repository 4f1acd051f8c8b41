package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// These tests only ask what would be dialled. The runtime suite sends real traffic.

func TestPolicyTargets(t *testing.T) {
	access := Access{Policy: Policy{HostPorts: []uint16{5432}}}
	own := func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("203.0.113.9")}, nil }
	for destination, want := range map[string]string{
		"203.0.113.7:443": "203.0.113.7:443", "192.0.0.1:5432": "localhost:5432",
		"192.0.0.1:9100": "", "203.0.113.9:5432": "", "127.0.0.1:5432": "", "0.0.0.0:5432": "", "0.1.2.3:80": "",
		"10.0.0.1:80": "", "172.31.255.255:80": "", "192.168.1.1:80": "", "100.100.100.100:80": "", "169.254.0.9:80": "",
		"192.0.0.192:80": "", "224.0.0.1:80": "", "255.255.255.255:80": "", "[::1]:80": "", "[::ffff:10.0.0.1]:80": "",
	} {
		got, err := access.target("", netip.MustParseAddrPort(destination), own)
		if _, refused := errors.AsType[rules.Refusal](err); got != want || refused != (want == "") {
			t.Errorf("%s: got %q, %v; want %q", destination, got, err, want)
		}
	}

	unknown := func() ([]netip.Addr, error) { return nil, errors.New("no netlink") }
	if got, err := access.target("", netip.MustParseAddrPort("203.0.113.7:443"), unknown); err == nil {
		t.Errorf("with the host's addresses unknown, %s was allowed", got)
	}
}

func TestAnswersThatNeedNoResolver(t *testing.T) {
	ask := func(kind uint16) (reply dns.Msg) {
		query, _ := new(dns.Msg).SetQuestion(strings.ToUpper(HostName)+".", kind).Pack()
		if err := reply.Unpack(new(names).answer(t.Context(), query, true)); err != nil {
			t.Fatal(err)
		}
		return reply
	}
	if reply := ask(dns.TypeA); len(reply.Answer) != 1 || reply.Answer[0].(*dns.A).A.String() != GatewayAddr.String() {
		t.Errorf("A: %v", reply.Answer)
	}
	if reply := ask(dns.TypeAAAA); len(reply.Answer) != 0 || reply.Rcode != dns.RcodeSuccess {
		t.Errorf("AAAA: %v, code %d", reply.Answer, reply.Rcode)
	}
	if reply := new(names).answer(t.Context(), []byte("not a query at all"), true); reply != nil {
		t.Errorf("rubbish got %x", reply)
	}
}

func allowing(entries ...string) rules.Grant {
	return rules.Grant{Rules: rules.Rules{Restricted: true, Allow: entries}}
}

func TestTargetsUnderRules(t *testing.T) {
	own := func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("203.0.113.9")}, nil }
	dev := Policy{HostPorts: []uint16{5432, 9100}, APIPort: 9100}
	server := Policy{Confined: true, APIPort: 9100, Permitted: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	for _, c := range []struct {
		policy                   Policy
		allow, name, destination string
		// refusal is a part of the message, or empty if the destination is allowed.
		refusal string
	}{
		{dev, "a.example", "a.example", "203.0.113.7:443", ""},
		{dev, "a.example", "", "203.0.113.7:443", "add 203.0.113.7/32 to egress.allow"},
		{dev, "a.example", "a.example", "10.1.2.3:443", "private address; add 10.1.2.3/32"},
		{dev, "a.example", "a.example", "203.0.113.9:443", "this machine; add 203.0.113.9/32"},
		{dev, "a.example", "a.example", "127.0.0.1:443", "this machine"},
		{dev, "a.example", "", "192.0.0.1:5432", "add host.sandpit.internal"},
		{dev, HostName, "", "192.0.0.1:5432", ""},
		{dev, HostName, "", "192.0.0.1:5433", "--allow-host 5433"},
		{dev, HostName, "", "192.0.0.1:9100", "own API"},
		{dev, "127.0.0.1", "", "192.0.0.1:5433", ""},
		{dev, "127.0.0.0/8", "", "192.0.0.1:9100", "own API"},
		{dev, "127.0.0.0/8", "a.example", "127.0.0.2:9100", "own API"},
		{dev, "0.0.0.0/0", "", "10.1.2.3:80", ""},
		{dev, "0.0.0.0/0", "", "203.0.113.9:80", ""},
		{dev, "0.0.0.0/0", "", "203.0.113.7:9100", ""},
		{dev, "0.0.0.0/0", "", "203.0.113.9:9100", "own API"},
		{dev, "0.0.0.0/0", "", "192.0.0.1:5433", "this machine"},
		{dev, "0.0.0.0/0", "a.example", "127.0.0.1:80", "this machine"},
		{dev, "0.0.0.0/0", "a.example", "0.0.0.0:80", "no rule opens"},
		{dev, "0.0.0.0/0", "", "169.254.7.7:80", "no rule opens"},
		{dev, "::/0", "", "[::ffff:10.1.2.3]:80", "no rule opens"},
		{dev, "::/0", "", "[fd00::1]:80", "no rule opens"},
		{server, "10.0.0.0/8", "", "10.1.2.3:80", ""},
		{server, "10.0.0.0/8", "", "10.2.2.3:80", "--permit-egress 10.2.2.3/32"},
		{server, "a.example", "a.example", "10.1.2.3:80", "add 10.1.2.3/32"},
		{server, "203.0.113.0/24", "", "203.0.113.7:80", ""},
		{server, "203.0.113.0/24", "", "203.0.113.9:80", "--permit-egress 203.0.113.9/32"},
		{server, "127.0.0.1", "", "192.0.0.1:80", "this machine"},
	} {
		_, err := Access{c.policy, allowing(c.allow)}.target(c.name, netip.MustParseAddrPort(c.destination), own)
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestOperatorPermitsPrivateRanges(t *testing.T) {
	server := Policy{Confined: true, Permitted: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	for entry, missing := range map[string]string{
		"a.example": "", "203.0.113.0/24": "", "10.1.0.0/16": "", "10.1.2.3": "",
		"10.0.0.0/8": "10.0.0.0/8", "0.0.0.0/0": "10.0.0.0/8", "192.168.1.1": "192.168.1.1/32", "127.0.0.1": "127.0.0.1/32",
	} {
		r := allowing(entry).Rules
		if err := server.Check(r); (err == nil) != (missing == "") || err != nil && !strings.HasSuffix(err.Error(), "--permit-egress "+missing) {
			t.Errorf("%s: got %v", entry, err)
		}
		if err := (Policy{}).Check(r); err != nil {
			t.Errorf("%s, with no operator: %v", entry, err)
		}
	}
}

func TestNamesThatRulesList(t *testing.T) {
	access := Access{Grant: allowing("pypi.org", "*.kube.example")}
	for name, listed := range map[string]bool{
		"pypi.org": true, "PyPI.org.": true, "a.kube.example": true, "a.b.kube.example": true,
		"a.pypi.org": false, "xpypi.org": false, "pypi.org.evil.example": false, "kube.example": false, ".kube.example": false,
		"xkube.example": false, "*.kube.example": false, "evil.example/.kube.example": false, `a\.b.kube.example`: false, "a.\u212aube.example": false, "": false,
	} {
		if err := access.checkName(rules.Lookup, name, 0); (err == nil) != listed {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if text := access.checkName(rules.Request, "a\n\x1b[2Jb", 80).Error(); strings.ContainsAny(text, "\n\x1b") {
		t.Errorf("a guest's name reached the log as it was: %q", text)
	}
}

func TestAliasesAreDistinctAndOutlastTheirGateway(t *testing.T) {
	var names []string
	for i := range rules.MaxAllow { // enough for some to collide
		names = append(names, fmt.Sprintf("host%d.example", i))
	}
	first := newAliases(allowing(names...).Rules)
	slices.Reverse(names)
	next := newAliases(allowing(names...).Rules)
	for _, name := range names {
		if got, _ := next.nameOf(first.of(name)); got != name {
			t.Errorf("the alias of %s came to mean %q", name, got)
		}
	}
}

func TestRefusalsAreThrottledAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported []rules.Refusal
		report := throttled(func(r rules.Refusal) { reported = append(reported, r) })
		for range refusalBurst + 900 {
			report(rules.Refusal{})
		}
		time.Sleep(time.Second)
		report(rules.Refusal{})
		if len(reported) != refusalBurst+1 || reported[refusalBurst].Skipped != 900 {
			t.Errorf("%d were reported, the last as %v", len(reported), reported[len(reported)-1])
		}
	})
}

func TestALaunchsCIDRDoesNotOpenThisMachine(t *testing.T) {
	own := func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("203.0.113.9")}, nil }
	narrowed, err := rules.Rules{}.Narrow(allowing("203.0.113.0/24").Rules)
	if err != nil {
		t.Fatal(err)
	}
	for destination, open := range map[string]bool{"203.0.113.7:80": true, "203.0.113.9:80": false} {
		if _, err := (Access{Grant: rules.Grant{Rules: narrowed}}).target("", netip.MustParseAddrPort(destination), own); (err == nil) != open {
			t.Errorf("%s: got %v, want open to be %t", destination, err, open)
		}
	}
}
