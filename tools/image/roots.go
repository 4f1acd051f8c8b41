package main

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
)

const rootsNotice = `/etc/ssl/certs/ca-certificates.crt is a copy of certificates from the machine that built this image.
Unless its builder chose others, they are Mozilla's, as Debian's ca-certificates package ships them:
https://packages.debian.org/source/stable/ca-certificates
Those are under the Mozilla Public License, version 2.0: https://mozilla.org/MPL/2.0/
`

// readRoots copies only certificates, so that a key in one of the files stays out of the image.
func readRoots(pattern string) (bundle []byte, _ error) {
	files, err := filepath.Glob(pattern)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				bundle = append(bundle, pem.EncodeToMemory(block)...)
			}
		}
	}
	if len(bundle) == 0 {
		return nil, fmt.Errorf("no certificate is in %q\nInstall ca-certificates, or name a bundle: make image CA_CERTIFICATES=/etc/ssl/cert.pem", pattern)
	}
	return bundle, nil
}
