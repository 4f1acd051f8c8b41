package egress

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestWhatGoesToTheProxy(t *testing.T) {
	testkit.ServeNames(t, map[string]string{
		"public.example": "203.0.113.7", "private.example": "10.7.0.1", "loopback.example": "127.0.0.1", "git.corp": "203.0.113.7",
	})
	policy := Policy{APIPort: 9100, Proxy: newProxy(httpproxy.Config{HTTPSProxy: "proxy:3128", NoProxy: ".near.example,198.51.100.0/24,port.example:8443"})}
	listed := rules.Rules{Restricted: true, Allow: []string{"*.listed.example", "203.0.113.0/28", "10.7.0.0/16"}}
	const proxied, direct, refused = "proxied", "left to a direct dial", "refused"
	for _, c := range []struct {
		rules rules.Rules
		host  string
		port  uint16
		want  string
	}{
		{host: "public.example", port: 443, want: proxied},
		{host: "unresolved.example", port: 443, want: proxied},
		{host: "203.0.113.7", port: 80, want: proxied},
		{host: "private.example", port: 443, want: direct},
		{host: "loopback.example", port: 443, want: direct},
		{host: "10.7.0.1", port: 443, want: direct},
		{host: "0x7f.1", port: 80, want: direct},
		{host: HostName, port: 80, want: direct},
		{host: "unresolved.example", port: 9100, want: direct},
		{host: "git.corp", port: 443, want: direct},
		{host: "wiki.corp", port: 443, want: refused},
		{host: "wiki", port: 80, want: refused},
		{host: "a.near.example", port: 443, want: direct},
		{host: "198.51.100.9", port: 443, want: direct},
		{host: "port.example", port: 8443, want: direct},
		{host: "port.example", port: 443, want: proxied},
		{listed, "a.listed.example", 443, proxied},
		{listed, "203.0.113.7", 443, proxied},
		{listed, "public.example", 443, direct},
		{listed, "203.0.113.77", 443, direct},
		{listed, "10.7.0.1", 443, direct},
	} {
		got := direct
		switch is, err := (Access{policy, rules.Grant{Rules: c.rules}}).isProxied(t.Context(), c.host, c.port); {
		case errors.As(err, new(rules.Refusal)):
			got = refused
		case is:
			got = proxied
		}
		if got != c.want {
			t.Errorf("under %v, %s:%d is %s, want %s", c.rules.Allow, c.host, c.port, got, c.want)
		}
	}
}

func TestOnlyVariablesForTheSameProxyNameIt(t *testing.T) {
	proxy := newProxy(httpproxy.Config{HTTPSProxy: "http://ann:pw@proxy:3128"})
	for setting, want := range map[string]bool{
		"http_proxy=proxy:3128": true, "ALL_PROXY=http://PROXY:3128/": true,
		"http_proxy=http://proxy:3142": false, "MIRROR=http://proxy:3128": false, "https_proxy=": false,
	} {
		if variable, value, _ := strings.Cut(setting, "="); proxy.IsNamedBy(variable, value) != want {
			t.Errorf("%s: want %t", setting, want)
		}
	}
}

func TestProxyVariables(t *testing.T) {
	for value, want := range map[string]string{
		"proxy:3128":                      "proxy:3128",
		"http://proxy/":                   "proxy:80",
		"https://ann:p%2Fw@proxy":         "proxy:443",
		"ann:pw@[::1]:3128":               "[::1]:3128",
		"http://ann:12/secret@proxy:3128": "invalid",
		"ftp://proxy":                     "invalid",
		"socks5://proxy:1080":             "unused",
		"":                                "unused",
	} {
		got := "unused"
		if proxy := parseUpstream("HTTP_PROXY", value); proxy != nil && proxy.url == nil {
			got = "invalid"
		} else if proxy != nil {
			got = proxy.address()
		}
		if got != want {
			t.Errorf("%q is %s, want %s", value, got, want)
		}
	}
}
