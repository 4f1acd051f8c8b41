package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/worker"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/util/console"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// WorkerOptions are those of `sandpit worker`. It fills in the worker's reporting and its API.
type WorkerOptions struct {
	worker.Options
	// Listen is for gateways. HealthListen is for probes, unless it is empty.
	Listen, HealthListen string
	// Supervise runs the worker in a process of its own, and restarts that.
	Supervise bool
	LogFormat string
	Console   io.Writer
}

func (o WorkerOptions) check() error {
	for _, address := range o.Gateways {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("--gateway %q: give the host and port of a gateway's --fleet-listen, such as 10.0.0.4:9101", address)
		}
	}
	switch {
	case len(o.Gateways) == 0 || o.CACert == "" || o.JoinToken == "":
		return errors.New("a worker needs a fleet to join\nGive --gateway, --fleet-ca-cert and --join-token-file")
	case o.Runtime != node.GVisor:
		return fmt.Errorf("the %s runtime cannot be part of a fleet, since its snapshots do not move between machines\nUse gvisor, on Linux", o.Runtime)
	case !slices.Contains([]protocol.Role{protocol.RunAndBuild, protocol.RunOnly, protocol.BuildOnly}, o.Role):
		return fmt.Errorf("--role %q: give all, run or build", o.Role)
	case o.ReserveMiB < 0 || o.CacheBytes < 0:
		return errors.New("--memory-reserve and --cache-size are numbers of MiB, such as 1024")
	case o.DrainWait < 0 || o.DrainTimeout < 0:
		return errors.New("--drain-wait and --drain-timeout are times, such as 10m")
	}
	return checkLogFormat(o.LogFormat)
}

// checkClosed refuses a pod whose guests could reach the cluster. Its own address stands for the pods', and the API server's for the Services'.
func (o WorkerOptions) checkClosed() error {
	service := os.Getenv("KUBERNETES_SERVICE_HOST")
	if service == "" {
		return nil
	}
	for _, host := range []string{hostname.Of(o.Advertise), service} {
		if address, err := netip.ParseAddr(host); err == nil && !o.Network.Closes(address) {
			return fmt.Errorf("guests could reach %s, which is part of the cluster\nGive the ranges of its pods and of its Services with --cluster-cidr", address)
		}
	}
	return nil
}

// RunWorker works for a fleet until ctx ends, and then drains.
func RunWorker(ctx context.Context, options WorkerOptions) (err error) {
	if err := options.check(); err != nil {
		return err
	}
	if options.Supervise {
		if supervised, err := worker.Supervise(ctx, options.Console); supervised {
			return err
		}
	}
	out := console.New(options.Console)
	defer out.Close()
	report := newReporter(out, options.LogFormat)
	listener, err := listen("--listen", options.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if options.Advertise, err = advertised(options.Advertise, listener); err != nil {
		return err
	}
	options.Network.Confined, options.Network.APIPort = true, portOf(listener)
	if err := options.checkClosed(); err != nil {
		return err
	}
	options.SelfAPI, options.Reporter, options.Log = api.Self, report, report.log

	// Probes are answered from the start, since adopting many guests takes time.
	var opened atomic.Pointer[worker.Worker]
	stopProbes, err := serveProbes(options.HealthListen, func() error {
		if w := opened.Load(); w != nil {
			return w.Ready()
		}
		return errors.New("the worker is starting")
	})
	if err != nil {
		return err
	}
	defer stopProbes()
	w, err := worker.Open(ctx, options.Options, listener)
	if err != nil {
		return err
	}
	opened.Store(w)
	return errors.Join(work(ctx, w, report, options.Advertise), w.Close())
}

func work(ctx context.Context, w *worker.Worker, report reporter, address string) error {
	select {
	case <-w.Joined():
		report.log.Info("joined the fleet", "worker", w.ID(), "address", address, "cpuFeatures", strings.Join(w.CPUFeatures()[1:], ","))
		if report.plain != nil {
			report.plain.Printf(console.ReadyLine)
		}
	case <-ctx.Done():
	}
	<-ctx.Done()
	report.log.Info("draining")
	if left := w.Drain(); left > 0 {
		return fmt.Errorf("%d MicroVMs could not be moved within --drain-timeout\nThey run on for as long as this machine or pod does, and the next worker here takes them over", left)
	}
	report.log.Info("stopped")
	return nil
}
