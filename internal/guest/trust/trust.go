// Package trust adds a root certificate to those that an image's programs trust.
// The init imports it, so it may not import net.
package trust

import (
	"errors"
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

// SystemBundles are where Linux distributions keep their roots.
var SystemBundles = []string{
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
	for _, bundle := range SystemBundles {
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

// Replace takes one root out of a bundle, and adds another unless it is there. Either may be empty, and so may the bundle be missing.
// The file is changed in place, so that links to it hold and a removal needs no room on the disk.
func Replace(bundle, previous, next string) error {
	before := read(bundle)
	if before == "" || len(before) == maxBundleBytes {
		return nil
	}
	after := before
	if previous != "" {
		after = strings.ReplaceAll(strings.ReplaceAll(after, "\n"+previous, ""), previous, "")
	}
	if !strings.Contains(after, next) {
		after += "\n" + next
	}
	if after == before {
		return nil
	}
	file, err := os.OpenFile(bundle, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(after); err == nil {
		err = file.Truncate(int64(len(after)))
	}
	return errors.Join(err, file.Close())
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
