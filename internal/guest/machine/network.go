//go:build linux

package machine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

// routeEntry is struct rtentry of <net/route.h>.
type routeEntry struct {
	_                          uintptr
	destination, gateway, mask unix.RawSockaddrInet4
	flags                      uint16
	_                          [62]byte
}

func joinNetwork(m guest.Machine) error {
	address, addressErr := netip.ParsePrefix(m.Address)
	gateway, gatewayErr := netip.ParseAddr(m.Gateway)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err := errors.Join(addressErr, gatewayErr, err); err != nil {
		return err
	}
	defer unix.Close(fd)
	set := func(name string, request uint, fill func(*unix.Ifreq)) {
		settings, _ := unix.NewIfreq(name) // the names are short
		fill(settings)
		err = errors.Join(err, unix.IoctlIfreq(fd, request, settings))
	}
	up := func(r *unix.Ifreq) { r.SetUint16(unix.IFF_UP) }
	_ = setSysctl("net/ipv6/conf/eth0/disable_ipv6", "1") // the gateway has none, and the guest's kernel may lack it too
	set("lo", unix.SIOCSIFFLAGS, up)
	set("eth0", unix.SIOCSIFMTU, func(r *unix.Ifreq) { r.SetUint32(uint32(m.MTU)) })
	set("eth0", unix.SIOCSIFADDR, func(r *unix.Ifreq) { _ = r.SetInet4Addr(address.Addr().AsSlice()) })
	set("eth0", unix.SIOCSIFNETMASK, func(r *unix.Ifreq) {
		_ = r.SetInet4Addr(binary.BigEndian.AppendUint32(nil, ^uint32(0)<<(32-address.Bits())))
	})
	set("eth0", unix.SIOCSIFFLAGS, up)

	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := routeEntry{destination: anywhere, mask: anywhere, flags: unix.RTF_UP | unix.RTF_GATEWAY,
		gateway: unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()}}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
		err = errors.Join(err, errno)
	}
	if err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	return nil
}

// socketID is struct inet_diag_sockid of sock_diag(7).
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// socketRequest is a netlink header and a struct inet_diag_req_v2.
type socketRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// CutConnections aborts each TCP connection that leaves the machine from the address own, except those of
// [guest.MachinePort]. Their next use fails, and does not wait for a peer that is gone.
func CutConnections(own netip.Addr) error {
	const listening, timeWait, idOffset = 10, 6, 4
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return fmt.Errorf("listing connections: %w", err)
	}
	defer unix.Close(fd)
	send := func(kind, flags uint16, family uint8, id socketID) error {
		request := socketRequest{Family: family, Protocol: unix.IPPROTO_TCP, States: ^uint32(1<<listening | 1<<timeWait), ID: id}
		request.Header = unix.NlMsghdr{Len: uint32(unsafe.Sizeof(request)), Type: kind, Flags: unix.NLM_F_REQUEST | flags}
		_, err := unix.Write(fd, unsafe.Slice((*byte)(unsafe.Pointer(&request)), request.Header.Len))
		return err
	}
	found := map[socketID]uint8{}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if err := send(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, family, socketID{}); err != nil {
			return err
		}
		err := receiveDump(fd, func(message []byte) {
			id := *(*socketID)(unsafe.Pointer(&message[idOffset]))
			if addressOf(family, id.Local) == own && addressOf(family, id.Remote) != own && binary.BigEndian.Uint16(id.LocalPort[:]) != guest.MachinePort {
				found[id] = family
			}
		})
		if err != nil {
			return fmt.Errorf("listing connections: %w", err)
		}
	}
	for id, family := range found {
		_ = send(unix.SOCK_DESTROY, 0, family, id) // one that stays is reset by the gateway when it is next used
	}
	return nil
}

func addressOf(family uint8, raw [16]byte) netip.Addr {
	if family == unix.AF_INET {
		return netip.AddrFrom4([4]byte(raw[:4]))
	}
	return netip.AddrFrom16(raw).Unmap()
}

func receiveDump(fd int, each func(message []byte)) error {
	buffer := make([]byte, 8<<10)
	for {
		n, err := unix.Read(fd, buffer)
		if err == unix.EINTR {
			continue
		} else if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
				return nil
			}
			each(message.Data)
		}
	}
}
