//go:build linux

package runsc

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/sandpit/sandpit/internal/egress"
)

// These types mirror gVisor's runsc/boot/sentryapi. Importing them would link the whole of gVisor into sandpit.
type (
	address struct {
		Address   net.IP
		PrefixLen int
	}
	route struct {
		Destination net.IPNet
		Gateway     net.IP
	}
	neighbor struct {
		IP           net.IP
		HardwareAddr net.HardwareAddr
	}
	loopbackLink struct {
		Name      string
		Addresses []address
		Routes    []route
	}
	fdLink struct {
		Name                 string
		MTU                  int
		Addresses            []address
		Routes               []route
		LinkAddress          net.HardwareAddr
		Neighbors            []neighbor
		TXChecksumOffload    bool
		RXChecksumOffload    bool
		NumChannels          int
		ProcessorsPerChannel int
	}
	defaultRoute struct {
		Route route
		Name  string
	}
	network struct {
		LoopbackLinks    []loopbackLink
		FDBasedLinks     []fdLink
		Defaultv4Gateway defaultRoute
	}
)

// AttachLink gives the sentry its loopback and, as eth0, the guest's end of an [egress.NewLink].
// It must come before Start or Restore. The caller still owns guestEnd.
func (c Control) AttachLink(ctx context.Context, guestEnd *os.File) error {
	guestIP, gatewayIP := net.IP(egress.GuestAddr.AsSlice()), net.IP(egress.GatewayAddr.AsSlice())
	localhost := net.IP{127, 0, 0, 1}
	links := network{
		LoopbackLinks: []loopbackLink{{
			Name:      "lo",
			Addresses: []address{{localhost, 8}, {net.IPv6loopback, 128}},
			Routes:    []route{{Destination: subnet(localhost, 8)}, {Destination: subnet(net.IPv6loopback, 128)}},
		}},
		FDBasedLinks: []fdLink{{
			Name:        "eth0",
			MTU:         egress.MTU,
			Addresses:   []address{{guestIP, egress.PrefixBits}},
			Routes:      []route{{Destination: subnet(guestIP, egress.PrefixBits)}},
			LinkAddress: net.HardwareAddr(egress.GuestMAC),
			Neighbors:   []neighbor{{gatewayIP, net.HardwareAddr(egress.GatewayMAC)}},
			// Frames only cross memory, so neither side spends time on checksums.
			TXChecksumOffload:    true,
			RXChecksumOffload:    true,
			NumChannels:          1,
			ProcessorsPerChannel: 1,
		}},
		Defaultv4Gateway: defaultRoute{
			Name:  "eth0",
			Route: route{Destination: subnet(net.IP{0, 0, 0, 0}, 0), Gateway: gatewayIP},
		},
	}
	err := c.call(ctx, "containerManager.SetNetworkArgs", links, nil, guestEnd)
	if errors.Is(err, errUnknownMethod) {
		// The gVisor of February 2026, which restores the snapshots that it took.
		err = c.call(ctx, "Network.CreateLinksAndRoutes", links, nil, guestEnd)
	}
	return err
}

func subnet(ip net.IP, bits int) net.IPNet {
	mask := net.CIDRMask(bits, 8*len(ip))
	return net.IPNet{IP: ip.Mask(mask), Mask: mask}
}
