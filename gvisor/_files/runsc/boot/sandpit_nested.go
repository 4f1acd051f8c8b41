package boot

import (
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/loopback"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
)

// BeginRestore gives the loaded stack of a nested namespace what is not saved: its tables, and its loopback, which is up.
func (*sandboxNetstackCreator) BeginRestore(loaded inet.Stack) (finish func(), err error) {
	s := loaded.(*netstack.Stack).Stack
	s.ResetConfig()
	s.SetIPTables(netfilter.DefaultLinuxTables(s.Clock(), s.InsecureRNG()))
	link := sentryapi.DefaultLoopbackLink
	options := stack.NICOptions{Name: link.Name, DeliverLinkPackets: true}
	if err := (&Network{Stack: s}).createNICWithAddrs(s.NextNICID(), ethernet.NewWithNetworkMTU(loopback.New()), options, link.Addresses); err != nil {
		return nil, err
	}
	s.RestoreEndpoints()
	return s.RestoreProtocols, nil
}
