//go:build linux

package agent

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/machine"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// machineAgent is the init of a virtual machine.
type machineAgent struct {
	*agent
	address   netip.Addr
	group     *machine.Group
	generator machine.Generator
	backlog   *outputBacklog

	freezing sync.Mutex
	frozen   bool
}

// RunMachine is Run for a virtual machine, given its [guest.Machine] as JSON in hexadecimal.
// It returns only on failure: the host ends the machine once it has the exit code.
func RunMachine(settings string) error {
	var m guest.Machine
	decoded, err := hex.DecodeString(settings)
	if os.Getpid() != 1 || err != nil || json.Unmarshal(decoded, &m) != nil {
		return errNotInit
	}
	// Before the link is up, so that the host is never refused.
	requests, requestsErr := listen(anyAddress, guest.Port)
	controls, controlsErr := listen(anyAddress, guest.MachinePort)
	if err := errors.Join(requestsErr, controlsErr, protectSelf()); err != nil {
		return err
	}
	a := &machineAgent{agent: newAgent(), backlog: newOutputBacklog()}
	if a.group, err = machine.Boot(m); err != nil {
		return err
	}
	if a.generator, err = machine.OpenGenerator(); err != nil {
		return err
	}
	a.address, a.children.cgroup = netip.MustParsePrefix(m.Address).Addr(), a.group.Dir
	a.output = newOutput(a.backlog, a.backlog.hasRoom)

	host, failed := netip.MustParseAddr(m.Gateway).As4(), make(chan error, 2)
	go func() { failed <- requests.serve(host, a.handle) }()
	go func() { failed <- controls.serve(host, a.control) }()
	if err := a.supervise(failed); err != nil {
		return err
	}
	return <-failed
}

func (a *machineAgent) control(host relay.Conn) {
	defer host.Close()
	reader := bufio.NewReader(host)
	var request guest.MachineRequest
	if guest.ReadMessage(reader, maxRequestBytes, &request) != nil {
		return
	}
	var err error
	switch request.Op {
	case guest.OpOutput:
		if guest.WriteMessage(host, guest.Reply{}) == nil {
			a.backlog.deliver(host, reader)
		}
		return
	case guest.OpFreeze:
		err = a.freeze()
		fallthrough
	case guest.OpFlush:
		a.output.flush()
		a.backlog.awaitDelivery()
	case guest.OpThaw:
		err = a.thaw(request)
	default:
		err = fmt.Errorf("unknown operation %q", request.Op)
	}
	respond(host, reader, guest.Reply{}, err)
}

func (a *machineAgent) freeze() error {
	a.freezing.Lock()
	defer a.freezing.Unlock()
	if !a.frozen {
		a.children.mu.Lock() // a fork into a frozen group would halt the init too
		a.frozen = true
	}
	return a.group.Freeze()
}

func (a *machineAgent) thaw(request guest.MachineRequest) error {
	a.freezing.Lock()
	defer a.freezing.Unlock()
	err := errors.Join(machine.SetClock(request.Now), a.generator.Reseed(request.Seed))
	if request.Cut {
		a.backlog.disconnectHost()
		err = errors.Join(err, machine.CutConnections(a.address))
	}
	if err != nil || !a.frozen {
		return err
	}
	a.frozen = false
	defer a.children.mu.Unlock()
	return a.group.Thaw()
}
