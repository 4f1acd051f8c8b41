package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

const (
	hiddenValue = "(hidden)"
	// minSecretMatch is the shortest match that counts as part of a secret, and not as a coincidence.
	minSecretMatch = 8
)

// buildSecretValues returns the build secrets of all sandboxes, with spaces trimmed.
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

// secretValues returns the values of all egress secrets and build secrets.
func secretValues(service *Service) []string {
	values := buildSecretValues(service)
	for _, sandbox := range service.Sandboxes {
		for _, secret := range sandbox.Egress.Secrets {
			values = append(values, secret.Value)
		}
	}
	return values
}

// secretFiles returns the input files that supplied any part of a build secret, or that contain a copy of one.
func (l *loader) secretFiles(service *Service) (paths []string) {
	secrets := buildSecretValues(service)
	if len(secrets)+len(l.secretOrigins) == 0 {
		return nil
	}
	for _, path := range l.files.inputs {
		data, _ := readLimited(path) // one that cannot be read gave no secret
		text, _ := decodeText(data)
		if slices.Contains(l.secretOrigins, l.files.shortName(path)) ||
			slices.ContainsFunc(secrets, func(secret string) bool { return containsSecret(text, secret) }) {
			paths = append(paths, path)
		}
	}
	return paths
}

// containsSecret reports whether a file's text has a secret, perhaps quoted, indented, or with its line breaks escaped.
func containsSecret(text, secret string) bool {
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		if len(line) >= minSecretMatch && strings.Contains(text, line) {
			return true
		}
	}
	// A short secret counts only as a whole word.
	words := func(text string) string {
		return " " + strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n=:,{}\"'`", r) }), " ") + " "
	}
	return text != "" && strings.Contains(words(text), words(secret))
}

// hideSecrets masks secrets anywhere in value. A secret may also appear under params or `custom`, whole or in part, like the
// token in "Bearer ${param:token}".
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
		if slices.ContainsFunc(secrets, func(secret string) bool { return reveals(text, secret) }) {
			return hiddenValue
		}
	}
	return value
}

func reveals(text, secret string) bool {
	return text == secret || min(len(text), len(secret)) >= minSecretMatch && (strings.Contains(text, secret) || strings.Contains(secret, text))
}
