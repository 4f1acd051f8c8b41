// Package egress is the far end of a guest's network. The guest's frames
// arrive over a socket and end in a userspace stack, which answers DNS and
// makes outbound TCP connections on the guest's behalf, if the policy allows.
// Nothing is routed, so the host needs no bridge, firewall rule or privilege.
//
// Everything that arrives on a link is hostile.
package egress

import (
	"fmt"
	"net/netip"
)

// Every guest has the same addresses, so any snapshot fits any link. They come
// from the block that RFC 7335 sets aside for a link inside one machine, so
// they hide no address that a guest might want to reach.
var (
	GatewayAddr = netip.MustParseAddr("192.0.0.1")
	GuestAddr   = netip.MustParseAddr("192.0.0.2")
)

const (
	// PrefixBits is the length of the link's subnet prefix.
	PrefixBits = 29
	// MTU is large because each frame costs a system call on both sides.
	MTU = 32768

	// GatewayMAC and GuestMAC are the link's hardware addresses, as bytes.
	GatewayMAC = "\x02\x00\xc0\x00\x00\x01"
	GuestMAC   = "\x02\x00\xc0\x00\x00\x02"

	// HostName resolves to GatewayAddr, where a guest finds [Policy.HostPorts].
	HostName = "host.sandpit.internal"
	// ResolvConf is a guest's /etc/resolv.conf.
	ResolvConf = "nameserver 169.254.169.253\n"
)

// GuestFiles are the files in /etc that tell a guest of its gateway and its own name.
func GuestFiles(hostname string) map[string]string {
	return map[string]string{
		"/etc/resolv.conf": ResolvConf,
		"/etc/hostname":    hostname + "\n",
		"/etc/hosts":       fmt.Sprintf("127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n%s\t%s\n", GatewayAddr, HostName),
	}
}
