//go:build linux

package userns

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
)

// A Mapping describes the user and group ids of this process's namespace.
type Mapping struct {
	// Key is the same for namespaces that store file owners alike.
	Key string
	// Single means that root is the only user or the only group.
	Single bool
}

// CurrentMapping reads this process's mapping.
func CurrentMapping() (Mapping, error) {
	var mapping Mapping
	hash := sha256.New()
	for _, name := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		content, err := os.ReadFile(name)
		if err != nil {
			return Mapping{}, err
		}
		fields := strings.Fields(string(content))
		mapping.Single = mapping.Single || len(fields) == 3 && fields[2] == "1"
		fmt.Fprintln(hash, fields)
	}
	mapping.Key = fmt.Sprintf("%.4x", hash.Sum(nil))
	return mapping, nil
}
