package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

const (
	hiddenValue = "(hidden)"
	// telltaleLength is the least text that is taken for a part of a secret, and not for chance.
	telltaleLength = 8
)

// buildSecretValues returns those of all sandboxes, without the space around them.
func buildSecretValues(service *Service) (values []string) {
	for _, sandbox := range service.Sandboxes {
		for _, secret := range sandbox.Build.Secrets {
			if value := strings.TrimSpace(string(secret)); value != "" {
				values = append(values, value)
			}
		}
	}
	return values
}

// secretValues returns those of egress and build secrets.
func secretValues(service *Service) []string {
	values := buildSecretValues(service)
	for _, sandbox := range service.Sandboxes {
		for _, secret := range sandbox.Egress.Secrets {
			values = append(values, secret.Value)
		}
	}
	return values
}

// secretFiles returns the inputs that gave a build secret or a part of one, and any other that has a copy.
func (l *loader) secretFiles(service *Service) (paths []string) {
	secrets := buildSecretValues(service)
	if len(secrets)+len(l.secretOrigins) == 0 {
		return nil
	}
	for _, path := range l.files.inputs {
		data, _ := readLimited(path) // one that cannot be read gave no secret
		text, _ := decodeText(data)
		if slices.Contains(l.secretOrigins, l.files.shortName(path)) || slices.ContainsFunc(secrets, func(secret string) bool { return holds(text, secret) }) {
			paths = append(paths, path)
		}
	}
	return paths
}

// holds reports whether a file's text has a secret, perhaps quoted, indented, or with its line breaks escaped.
func holds(text, secret string) bool {
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		if len(line) >= telltaleLength && strings.Contains(text, line) {
			return true
		}
	}
	// A short one counts only as a word of its own.
	words := func(text string) string {
		return " " + strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n=:,{}\"'`", r) }), " ") + " "
	}
	return text != "" && strings.Contains(words(text), words(secret))
}

// hideSecrets returns value without the secrets, wherever they are: one may come from
// a param or from `custom`, whole or as the token in "Bearer ${param:token}".
func hideSecrets(value jsontree.Value, secrets []string) jsontree.Value {
	switch value := value.(type) {
	case *jsontree.Map:
		for key, item := range value.All() {
			value.Set(key, hideSecrets(item, secrets))
		}
	case []jsontree.Value:
		for i, item := range value {
			value[i] = hideSecrets(item, secrets)
		}
	default:
		text := strings.TrimSpace(fmt.Sprint(value))
		if slices.ContainsFunc(secrets, func(secret string) bool { return givesAway(text, secret) }) {
			return hiddenValue
		}
	}
	return value
}

func givesAway(text, secret string) bool {
	return text == secret || min(len(text), len(secret)) >= telltaleLength && (strings.Contains(text, secret) || strings.Contains(secret, text))
}
