// Package rules is a sandbox's `egress` key: what its guests may reach.
package rules

import (
	"net/netip"
	"slices"
	"strings"
)

// Rules are safe to share. The zero value allows the public internet.
type Rules struct {
	// Restricted closes all that Allow does not list. With an empty Allow it is `egress: none`.
	Restricted bool `json:"restricted,omitempty"`
	// Allow holds host names, which may begin with "*.", and CIDRs.
	Allow   []string `json:"allow,omitempty"`
	Secrets []Secret `json:"secrets,omitempty"`
	// Deny holds CIDRs that are closed whatever opens them, apart from those in Except. Only a launch has them.
	Deny   []netip.Prefix `json:"deny,omitempty"`
	Except []netip.Prefix `json:"except,omitempty"`
	// SelfTerminate lets a guest call TerminateMicrovm on itself.
	SelfTerminate bool `json:"selfTerminate,omitempty"`
	// PublicOnly keeps the CIDRs in Allow from opening this machine's own public addresses. [Rules.Narrow] sets it.
	PublicOnly bool `json:"-"`
}

// Secret is a header that the gateway sets on each request to a host.
type Secret struct {
	Host   string `json:"host"`
	Header string `json:"header"`
	Value  string `json:"value"`
}

// String leaves out the value, so that no message can show it by accident.
func (s Secret) String() string { return s.Header + " for " + s.Host }

// IsZero reports whether there is nothing to enforce beyond the default.
func (r Rules) IsZero() bool {
	return !r.Restricted && len(r.Allow) == 0 && len(r.Secrets) == 0 && len(r.Deny) == 0 && !r.SelfTerminate
}

// Denies reports whether Deny closes an address.
func (r Rules) Denies(addr netip.Addr) bool {
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
	return slices.ContainsFunc(r.Deny, contains) && !slices.ContainsFunc(r.Except, contains)
}

// Prefixes returns the CIDRs in Allow. A lone address is a CIDR of one.
func (r Rules) Prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, entry := range r.Allow {
		if prefix, ok := ParsePrefix(entry); ok {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Lists reports whether a name rule or a secret covers a host name.
func (r Rules) Lists(name string) bool {
	name = Canonical(name)
	return IsName(name) && (len(r.SecretsFor(name)) > 0 || slices.ContainsFunc(r.Allow, func(entry string) bool {
		suffix, isWildcard := strings.CutPrefix(Canonical(entry), "*")
		return name == suffix || isWildcard && strings.HasSuffix(name, suffix)
	}))
}

// SecretsFor returns the secrets of one host.
func (r Rules) SecretsFor(name string) []Secret {
	name = Canonical(name)
	return slices.DeleteFunc(slices.Clone(r.Secrets), func(s Secret) bool { return Canonical(s.Host) != name })
}

// WithoutValues returns the rules with each secret's value emptied.
func (r Rules) WithoutValues() Rules {
	r.Secrets = slices.Clone(r.Secrets)
	for i := range r.Secrets {
		r.Secrets[i].Value = ""
	}
	return r
}

// Canonical returns a host name in lower case, without a final dot. Only
// ASCII is folded, so that no other character can come to stand for a letter.
func Canonical(name string) string {
	return strings.Map(func(c rune) rune {
		if 'A' <= c && c <= 'Z' {
			return c + 'a' - 'A'
		}
		return c
	}, strings.TrimSuffix(name, "."))
}

// ParsePrefix reads a CIDR or a lone address.
func ParsePrefix(text string) (_ netip.Prefix, ok bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}
