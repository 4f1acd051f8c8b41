//go:build linux

package fleet

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/e2e/fleet/ledger"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

func TestGuestsOutliveTheirWorker(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	g, first := s.gateways[0], s.addWorker()
	s.deploy()
	vms := []*microVM{g.run(wire.Launch{}), g.run(wire.Launch{})}

	wantAdopted(s, first, vms, func() {
		first.Kill()
		s.start(first.Member)
	})
	second := s.addWorker("--supervise")
	wantMoved(s, first, second, vms)
	wantAdopted(s, second, vms, func() {
		testkit.Check(t, syscall.Kill(childOf(t, second.Process().Cmd.Process.Pid), syscall.SIGKILL))
		s.awaitLog(second.Member, "joined the fleet", 2)
	})

	// With nowhere to go they wait in the bucket, for a worker on a new machine.
	testkit.Check(t, second.Stop(s.soon()))
	testkit.Check(t, second.Destroy())
	s.start(second.Member)
	for _, vm := range vms {
		g.await(vm, history.Running)
		g.mustWrite(vm)
	}

	// A worker goes on through whichever gateway is left.
	for i, gone := range s.gateways {
		other := s.gateways[1-i]
		gone.Kill()
		other.change(history.Suspend, vms[0])
		other.change(history.Resume, vms[0])
		other.mustWrite(vms[0])
		s.start(gone.Member)
	}
	s.wantNoneRanTwice()
}

func wantAdopted(s *site, w *worker, vms []*microVM, crash func()) {
	guests := w.Guests()
	crash()
	for _, vm := range vms {
		for _, g := range s.gateways {
			g.mustWrite(vm)
		}
	}
	if now := w.Guests(); len(guests) < len(vms) || !slices.Equal(now, guests) {
		s.t.Errorf("the guests of %s were %v, and are %v", w.Name, guests, now)
	}
}

func childOf(t *testing.T, pid int) int {
	for _, entry := range testkit.Must(os.ReadDir("/proc"))(t) {
		if status, _ := os.ReadFile("/proc/" + entry.Name() + "/status"); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pid)) {
			return testkit.Must(strconv.Atoi(entry.Name()))(t)
		}
	}
	t.Fatalf("%d has no child", pid)
	return 0
}

// wantMoved drains a worker under a command, a watch and requests, none of which may fail.
func wantMoved(s *site, from, to *worker, vms []*microVM) {
	t, ctx, secret := s.t, s.soon(), rand.Text()
	handle := testkit.Must(s.gateways[1].client.Find(ctx, vms[0].ID))(t)
	testkit.Check(t, handle.WriteFile(ctx, "/work/before", strings.NewReader(secret), 0))
	watch := testkit.Must(handle.Watch(ctx, "/work", client.WatchOptions{}))(t)
	defer watch.Close()
	var output fixture.Output
	ended := make(chan error, 1)
	go func() {
		_, err := handle.Exec(ctx, client.Command{Args: []string{"/app", "/work/after"}, Stdout: &output})
		ended <- err
	}()
	s.until("the command runs", func() bool { return output.String() != "" })

	from.Signal(syscall.SIGTERM)
	for i := 0; !bounded.ClosedWithin(from.Process().Exited(), pollInterval); i++ {
		s.gateways[i%2].mustWrite(vms[i/2%2])
	}
	testkit.Check(t, from.Process().Wait())
	for _, vm := range vms {
		if chain := s.gateways[0].mustWrite(vm); len(chain.Notes(ledger.Suspend)) != 1 || len(chain.Notes(ledger.Resume)) != 1 || s.holder(vm) != to {
			t.Errorf("%s is on %s, with %+v", vm.ID, s.holder(vm).Name, chain)
		}
	}
	if left := from.Guests(); len(left) > 0 {
		t.Errorf("the drain left the guests %v", left)
	}

	// A watch says that it may have missed changes once it is back, and misses none after that.
	awaitEvent := func(wanted func(client.FileEvent) bool) {
		for !wanted(testkit.Must(watch.Next())(t)) {
		}
	}
	awaitEvent(func(event client.FileEvent) bool { return event.Change == client.FileEventsLost })
	testkit.Check(t, handle.Move(ctx, "/work/before", "/work/after"))
	awaitEvent(func(event client.FileEvent) bool { return event.Path == "after" })
	if err := <-ended; err != nil || output.String() != "waiting\n"+secret+"\n" {
		t.Errorf("the command printed %q: %v", output.String(), err)
	}
}
