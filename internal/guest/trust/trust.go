// Package trust adds a root certificate to those that an image's programs trust.
// The init imports it, so it may not import net.
package trust

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"
)

const maxBundleBytes = 8 << 20

// extraVariable adds to Node's own roots. The other variables replace a program's.
const extraVariable = "NODE_EXTRA_CA_CERTS"

var variables = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", extraVariable}

// systemBundles are where Linux distributions keep their roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// Add returns the files to put in dir, by name, and env with variables that point
// to them. Each file holds what its variable trusted before, and then root.
// Locate says where a path of the image is to be found.
func Add(root, dir string, env []string, locate func(string) string) (files map[string]string, withRoot []string) {
	var system string
	for _, bundle := range systemBundles {
		system = read(locate(bundle))
		if system != "" {
			break
		}
	}
	files, withRoot = map[string]string{}, slices.Clone(env)
	for _, variable := range variables {
		name, own := "bundle.pem", system
		if variable == extraVariable {
			name, own = "sandpit.pem", ""
		}
		for _, pair := range env {
			if file, ok := strings.CutPrefix(pair, variable+"="); ok && file != "" {
				name, own = strings.ToLower(variable)+".pem", read(locate(file))
			}
		}
		files[name] = strings.TrimPrefix(own+"\n"+root, "\n")
		withRoot = slices.DeleteFunc(withRoot, func(pair string) bool { return strings.HasPrefix(pair, variable+"=") })
		withRoot = append(withRoot, variable+"="+path.Join(dir, name))
	}
	return files, withRoot
}

// read returns nothing for what is not a plain file, since opening a pipe would wait for ever.
func read(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxBundleBytes)) // what was read still counts
	return string(content)
}
