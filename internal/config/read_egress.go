package config

import (
	"strings"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// readEgress needs a strict setting, because ignoring a bad rule would leave the network open.
func readEgress(s setting) rules.Rules {
	if s.value.kind != mappingKind {
		if !strings.EqualFold(s.value.text, "none") {
			s.expected(`"none", or a mapping with "allow", "secrets" or "selfTerminate"`)
		}
		return rules.Rules{Restricted: s.given()}
	}
	s.allow("allow", "secrets", "selfTerminate")
	allow := s.get("allow")
	if _, written := s.value.fields["allow"]; written && allow.absent() {
		allow.refuse("has no value; write [] to allow nothing, or remove the key to allow the public internet")
	}
	return rules.Rules{
		Restricted:    allow.given(),
		Allow:         readAllowed(allow),
		Secrets:       readSecrets(s.get("secrets")),
		SelfTerminate: s.get("selfTerminate").boolean(false),
	}
}

func readAllowed(s setting) []string {
	var entries []string
	for _, item := range s.listOfAtMost(rules.MaxAllow) {
		entry := item.checkedText(rules.CheckAllowed)
		if prefix, ok := rules.ParsePrefix(entry); ok && !prefix.Addr().Is4() {
			item.warn("has no effect, since guests have no IPv6")
		}
		entries = append(entries, rules.Canonical(entry))
	}
	return entries
}

func readSecrets(s setting) []rules.Secret {
	var secrets []rules.Secret
	for _, item := range s.listOfAtMost(rules.MaxSecrets) {
		if item.absent() || item.value.isScalar() { // not quoted, as it may be the secret
			item.refuse(`expected a mapping with "host", "header" and "value"`)
			continue
		}
		item.allow("host", "header", "value")
		secret := rules.Secret{
			Host:   rules.Canonical(item.get("host").checkedText(rules.CheckHost)),
			Header: item.get("header").checkedText(rules.CheckHeader),
			Value:  item.get("value").checkedText(rules.CheckValue),
		}
		if err := secret.CheckUnique(secrets); err != nil && secret.Host != "" && secret.Header != "" {
			item.refuse("%v", err)
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

func (s setting) listOfAtMost(limit int) []setting {
	if len(s.value.items) > limit {
		s.refuse("has %d entries; the limit is %d", len(s.value.items), limit)
		return nil
	}
	return s.list()
}

// checkedText returns required text that passes check, or else "". It trims spaces, such as a file's last newline.
func (s setting) checkedText(check func(string) error) string {
	text, ok := s.required().text()
	text = strings.TrimSpace(text)
	if err := check(text); ok && err != nil {
		s.refuse("%v", err)
		return ""
	}
	return text
}
