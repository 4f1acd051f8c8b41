// Package hostname reads the host in a Host header or an address.
package hostname

import (
	"net"
	"net/netip"
	"strings"
)

// Of returns the host in lower case, without port, brackets or final dot.
func Of(hostPort string) string {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// IsLoopback reports whether hostPort means this machine whatever DNS says.
func IsLoopback(hostPort string) bool {
	host := Of(hostPort)
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && addr.IsLoopback())
}
