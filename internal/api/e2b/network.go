package e2b

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxHostBytes = 255

var allTraffic = netip.MustParsePrefix("0.0.0.0/0")

// internetField has both of the spellings that E2B uses, so that neither is dropped as unknown.
type internetField struct {
	Snake *bool `json:"allow_internet_access"`
	Camel *bool `json:"allowInternetAccess"`
}

func (f internetField) isClosed() bool { return isFalse(f.Snake) || isFalse(f.Camel) }

// egressFields are the part of a network that can change.
type egressFields struct {
	AllowOut    []string                `json:"allowOut,omitempty"`
	DenyOut     []string                `json:"denyOut,omitempty"`
	Rules       map[string][]headerRule `json:"rules,omitempty"`
	DNSServers  []string                `json:"dnsServers,omitempty"`
	EgressProxy *json.RawMessage        `json:"egressProxy,omitempty"`
}

type headerRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

type network struct {
	egressFields
	AllowPublicTraffic *bool  `json:"allowPublicTraffic"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	// HTTPSPorts needs no action, since a port that speaks TLS is recognised.
	HTTPSPorts []uint16 `json:"httpsPorts,omitempty"`
}

// decodeStrictly refuses an unknown field, which may be a restriction.
func decodeStrictly(data json.RawMessage, into any) error {
	if data == nil {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fault.Invalid.Errorf("sandpit cannot enforce these network settings: %.300v", err)
	}
	return nil
}

func (in createRequest) readNetwork() (rules.Rules, engine.Ports, error) {
	var n network
	if err := decodeStrictly(in.Network, &n); err != nil {
		return rules.Rules{}, engine.Ports{}, err
	}
	if host := maskedHost(n.MaskRequestHost, 1); len(host) > maxHostBytes || !httpguts.ValidHostHeader(host) {
		return rules.Rules{}, engine.Ports{}, fault.Invalid.Errorf("maskRequestHost must be a host, such as localhost:${PORT}, and is %.100q.", n.MaskRequestHost)
	}
	own, err := n.egress(in.isClosed())
	return own, engine.Ports{Public: !isFalse(n.AllowPublicTraffic), Host: n.MaskRequestHost}, err
}

// egress returns a launch's own rules. Control checks them against the image's.
func (f egressFields) egress(closed bool) (own rules.Rules, err error) {
	switch {
	case f.DNSServers != nil:
		return own, unsupported("network.dnsServers", "Leave it out: a sandbox can ask only this machine's resolver, and only for the names that it may reach.")
	case f.EgressProxy != nil:
		return own, unsupported("network.egressProxy", "The operator can set HTTPS_PROXY for the server instead.")
	}
	if closed {
		own.Deny = append(own.Deny, allTraffic)
	}
	for _, entry := range f.DenyOut {
		prefix, ok := parsePrefix(entry)
		if !ok {
			return own, fault.Invalid.Errorf("denyOut takes addresses and CIDRs, and has %.100q. To close names, deny %s and list the others in allowOut.", entry, allTraffic)
		}
		own.Deny = append(own.Deny, prefix)
	}
	deniesAll := slices.Contains(own.Deny, allTraffic)
	for _, entry := range f.AllowOut {
		if prefix, ok := parsePrefix(entry); ok {
			own.Except, entry = append(own.Except, prefix), textOf(prefix)
		} else if !deniesAll {
			return own, fault.Invalid.Errorf("allowOut has the name %.100q, which closes nothing by itself. Add %s to denyOut.", entry, allTraffic)
		}
		own.Allow = append(own.Allow, entry)
	}
	if own.Restricted = deniesAll && !slices.Contains(own.Except, allTraffic); own.Restricted {
		own.Deny, own.Except = nil, nil
	} else {
		own.Allow = nil
	}
	own.Secrets = f.secrets(own)
	return own, nil
}

// parsePrefix drops the bits beyond a CIDR's length, and takes an IPv4 address in IPv6's form for what it is.
func parsePrefix(entry string) (netip.Prefix, bool) {
	prefix, ok := rules.ParsePrefix(entry)
	if addr := prefix.Addr(); addr.Is4In6() {
		prefix = netip.PrefixFrom(addr.Unmap(), max(prefix.Bits()-96, 0))
	}
	return prefix.Masked(), ok && prefix.IsValid()
}

// secrets leaves out the hosts that are closed. One of ours would open its host, and E2B's rules open nothing.
func (f egressFields) secrets(own rules.Rules) (secrets []rules.Secret) {
	for _, host := range slices.Sorted(maps.Keys(f.Rules)) {
		if own.Restricted && rules.CheckHost(host) == nil && !own.Lists(host) {
			continue
		}
		headers := map[string]string{}
		for _, rule := range f.Rules[host] {
			for name, value := range rule.Transform.Headers {
				headers[http.CanonicalHeaderKey(name)] = value
			}
		}
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			secrets = append(secrets, rules.Secret{Host: host, Header: name, Value: headers[name]})
		}
	}
	return secrets
}

// networkOf is the reverse of egress, but with no header's value.
func networkOf(own rules.Rules) (n network) {
	if own.Restricted {
		n.AllowOut, n.DenyOut = own.Allow, []string{allTraffic.String()}
	} else {
		n.AllowOut, n.DenyOut = texts(own.Except), texts(own.Deny)
	}
	n.Rules = map[string][]headerRule{}
	for _, secret := range own.Secrets {
		var rule headerRule
		rule.Transform.Headers = map[string]string{secret.Header: ""}
		n.Rules[secret.Host] = append(n.Rules[secret.Host], rule)
	}
	return n
}

func texts(prefixes []netip.Prefix) (entries []string) {
	for _, prefix := range prefixes {
		entries = append(entries, textOf(prefix))
	}
	return entries
}

func textOf(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

func (s *Server) setNetwork(c *call, vm *engine.Handle) error {
	var body json.RawMessage
	var in struct {
		egressFields
		internetField
	}
	if err := c.decode(&body); err != nil {
		return err
	}
	if body == nil {
		return fault.Invalid.Errorf("The request has no body. To remove all rules, send {}.")
	}
	if err := decodeStrictly(body, &in); err != nil {
		return err
	}
	own, err := in.egress(in.isClosed())
	if err == nil {
		err = s.Control.SetEgress(c.ctx(), c.Call, vm.ID, own)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}
