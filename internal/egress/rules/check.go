package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// Limits on one sandbox's rules.
const (
	MaxAllow      = 1000
	MaxSecrets    = 100
	MaxValueBytes = 8192

	maxNameBytes   = 253
	maxHeaderBytes = 256
)

// hostName has a last label that starts with a letter, so that no spelling of an address matches.
var hostName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}$`)
})

// framingHeaders say where a request goes or how it is carried.
var framingHeaders = []string{"connection", "content-length", "host", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}

// neverOpened holds the clouds' metadata services, the guest's own link, and ranges that address no single host.
var neverOpened = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba's metadata
	netip.MustParsePrefix("168.63.129.16/32"),   // Azure's platform services
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("224.0.0.0/3"),
}

// NeverOpened reports whether no rule can open any address of a CIDR.
func NeverOpened(prefix netip.Prefix) bool {
	return slices.ContainsFunc(neverOpened, func(closed netip.Prefix) bool { return Covers(closed, prefix) })
}

// Covers reports whether all of inner is in outer.
func Covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// IsName reports whether text is a [Canonical] host name.
func IsName(text string) bool { return len(text) <= maxNameBytes && hostName().MatchString(text) }

// Check returns the first mistake in the rules. It never quotes a secret's value.
func (r Rules) Check() error {
	switch {
	case len(r.Allow) > MaxAllow:
		return fmt.Errorf("egress.allow has %d entries; the limit is %d", len(r.Allow), MaxAllow)
	case len(r.Deny)+len(r.Except) > MaxAllow:
		return fmt.Errorf("the denied addresses and their exceptions have %d entries; the limit is %d", len(r.Deny)+len(r.Except), MaxAllow)
	case len(r.Secrets) > MaxSecrets:
		return fmt.Errorf("egress.secrets has %d entries; the limit is %d", len(r.Secrets), MaxSecrets)
	case len(r.Allow) > 0 && !r.Restricted:
		return errors.New("egress.allow has entries, so the rules must be marked as restricted")
	}
	for i, entry := range r.Allow {
		if err := CheckAllowed(entry); err != nil {
			return fmt.Errorf("egress.allow.%d: %w", i, err)
		}
	}
	for i, s := range r.Secrets {
		for _, err := range []error{CheckHost(s.Host), CheckHeader(s.Header), CheckValue(s.Value), s.CheckUnique(r.Secrets[:i])} {
			if err != nil {
				return fmt.Errorf("egress.secrets.%d: %w", i, err)
			}
		}
	}
	return nil
}

// CheckAllowed validates one entry of Allow.
func CheckAllowed(entry string) error {
	prefix, isPrefix := ParsePrefix(entry)
	switch {
	case isPrefix && prefix != prefix.Masked():
		return fmt.Errorf("%s has bits beyond its length; write %s for the network, or %s for the one address", entry, prefix.Masked(), prefix.Addr())
	case isPrefix && NeverOpened(prefix):
		return fmt.Errorf("%s is link-local, reserved or a cloud's metadata service, which no rule opens; remove it", entry)
	case isPrefix, IsName(strings.TrimPrefix(Canonical(entry), "*.")):
		return nil
	}
	return fmt.Errorf(`expected a host name such as pypi.org or "*.github.com", or a CIDR such as 10.0.0.0/8, found %.80q%s`, entry, hint(entry))
}

// CheckHost validates a secret's host.
func CheckHost(host string) error {
	if IsName(Canonical(host)) {
		return nil
	}
	return fmt.Errorf(`expected one host name such as api.github.com, not an address or a pattern, found %.80q%s`, host, hint(host))
}

func hint(name string) string {
	_, isPrefix := ParsePrefix(name)
	switch {
	case !isPrefix && strings.Contains(name, ":"):
		return "; leave out the scheme, port and path"
	case strings.ContainsFunc(name, func(c rune) bool { return c > '~' }):
		return "; write an international name in its xn-- form"
	default:
		return ""
	}
}

// CheckHeader validates a secret's header. It does not quote a bad one, which may have the value in it.
func CheckHeader(header string) error {
	switch {
	case len(header) > maxHeaderBytes || !httpguts.ValidHeaderFieldName(header):
		return errors.New("expected a header's name alone, such as Authorization")
	case slices.Contains(framingHeaders, strings.ToLower(header)):
		return fmt.Errorf("%s belongs to HTTP itself; name a header such as Authorization", header)
	}
	return nil
}

// CheckValue validates a secret's value.
func CheckValue(value string) error {
	switch {
	case value == "":
		return errors.New("the value is empty; give it one, such as ${env:TOKEN}")
	case len(value) > MaxValueBytes:
		return fmt.Errorf("the value is longer than the limit of %d bytes", MaxValueBytes)
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("the value has a line break or a control character, which a header cannot carry")
	}
	return nil
}

// CheckUnique refuses a secret that sets the same header for the same host as an earlier one.
func (s Secret) CheckUnique(earlier []Secret) error {
	for _, other := range (Rules{Secrets: earlier}).SecretsFor(s.Host) {
		if strings.EqualFold(other.Header, s.Header) {
			return fmt.Errorf("%s is already set; remove one of the two", s)
		}
	}
	return nil
}
