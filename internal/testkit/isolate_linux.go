package testkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const isolatedVariable = "SANDPIT_TEST_ISOLATED"

// NeedGuests skips the test on a machine that cannot run guests.
func NeedGuests(t testing.TB) {
	t.Helper()
	if err := probeNamespaces(); err != nil {
		Skip(t, fmt.Sprintf("guests need user namespaces, which this machine refuses: %v", err))
	}
}

// probeNamespaces also makes a mount, since Ubuntu grants the namespace and then refuses its use.
var probeNamespaces = sync.OnceValue(func() error {
	cmd := exec.Command("/bin/sh", "-c", ":")
	cmd.SysProcAttr = sameUserNamespace()
	cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS
	return cmd.Run()
})

func sameUserNamespace() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
	}
}

// Isolate is for TestMain. It runs the tests in a new network namespace with
// no route out, so that not even a broken guard can send a packet elsewhere.
// The tests may add addresses to its loopback. Where there are no namespaces
// they run as they are, and NeedGuests skips those that would use the network.
func Isolate(m *testing.M) int {
	if os.Getenv(isolatedVariable) != "" {
		if err := netlink.LinkSetUp(loopback()); err != nil && !errors.Is(err, unix.EPERM) {
			fmt.Fprintln(os.Stderr, "bringing up the loopback:", err)
			return 1
		}
		for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"} {
			os.Unsetenv(name) // this machine's proxy is out of reach
		}
		return m.Run()
	}
	if probeNamespaces() != nil {
		return m.Run()
	}

	// Build out here, where missing modules can still be fetched.
	dir, err := programs()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", ProgramsVariable+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if os.Getuid() != 0 {
		cmd.SysProcAttr = sameUserNamespace()
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "isolated tests:", err)
		return 1
	}
	return 0
}

// AddAddress gives the isolated network one more IPv4 address, until the test ends.
func AddAddress(t testing.TB, ip string) {
	t.Helper()
	addr, err := netlink.ParseAddr(ip + "/32")
	Check(t, err)
	needIsolation(t)
	Check(t, netlink.AddrAdd(loopback(), addr))
	t.Cleanup(func() { Check(t, netlink.AddrDel(loopback(), addr)) })
}

// AddRemoteAddress lets a test's server listen on an IPv4 address that is on
// no interface, so that it passes for another machine.
func AddRemoteAddress(t testing.TB, ip string) {
	t.Helper()
	destination, err := netlink.ParseIPNet(ip + "/32")
	Check(t, err)
	needIsolation(t)
	route := &netlink.Route{
		LinkIndex: loopback().Attrs().Index,
		Dst:       destination,
		Table:     unix.RT_TABLE_LOCAL,
		Type:      unix.RTN_LOCAL,
		Scope:     netlink.SCOPE_HOST,
	}
	Check(t, netlink.RouteAdd(route))
	t.Cleanup(func() { Check(t, netlink.RouteDel(route)) })
}

func needIsolation(t testing.TB) {
	t.Helper()
	NeedGuests(t)
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("this package's TestMain must call testkit.Isolate")
	}
}

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1}}
}
