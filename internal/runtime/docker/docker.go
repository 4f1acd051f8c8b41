// Package docker runs each guest as a container of the user's Docker engine,
// which may be in a VM or on another machine.
//
// Our init is copied in as PID 1, and everything passes over its stdin and
// stdout. So no port is published, the host needs no route to the container,
// and the container ends when this process does.
//
// A container shares its engine's kernel and network. There are no snapshots,
// and no egress policy.
package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

type Options struct {
	// Dir holds what [Clear] needs. Only one Runtime may use it at a time.
	Dir string
	// Init is the path of a Linux build of sandpit-guest.
	Init string
	// Network is not enforced. If it has HostPorts, [egress.HostName] resolves to the engine's host.
	Network egress.Policy
}

// Runtime implements [runtime.Runtime]. Its guests are [runtime.Pausable].
type Runtime struct {
	engine  *engine
	init    *initProgram
	claim   claim
	dir     string
	network egress.Policy
	// lacksSysResource is set once the engine has failed to grant that capability.
	lacksSysResource atomic.Bool
}

// New connects to the engine that the docker command would use.
func New(ctx context.Context, options Options) (*Runtime, error) {
	init, err := loadInit(options.Init)
	if err != nil {
		return nil, err
	}
	address, err := dockerhost.Find()
	if err != nil {
		return nil, err
	}
	engine, err := connect(ctx, address)
	if err != nil {
		return nil, err
	}
	r := &Runtime{engine: engine, init: init, dir: options.Dir, network: options.Network}
	if err = engine.checkRuns(init); err == nil {
		r.claim, err = newClaim(ctx, options.Dir, address)
	}
	if err != nil {
		engine.Close()
		return nil, err
	}
	return r, nil
}

// Close removes any guests that have not been stopped. Images stay.
func (r *Runtime) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	_, err := r.claim.release(ctx, r.engine.Client, r.dir)
	return errors.Join(err, r.engine.Close())
}

// Version implements [runtime.Runtime]. It differs between engines, since each has its own images.
func (r *Runtime) Version() string {
	identity := sha256.Sum256(fmt.Appendf(nil, "%x %q %q", r.init.digest, r.engine.info.ID, r.engine.info.DockerRootDir))
	return fmt.Sprintf("docker-%x", identity[:12])
}

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	image, err := readDisk(spec.Disk)
	if err != nil {
		return nil, err
	}
	g, err := r.launch(ctx, r.containerFor(image, spec))
	if spec.App.AllCapabilities && isCapabilityFailure(err) {
		r.lacksSysResource.Store(true)
		g, err = r.launch(ctx, r.containerFor(image, spec))
	}
	if err != nil {
		return nil, err
	}
	if err := g.startApp(ctx, spec.App); err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// launch returns a container whose init runs, and waits for the app.
func (r *Runtime) launch(ctx context.Context, container client.ContainerCreateOptions) (_ *Guest, err error) {
	defer func() {
		if err != nil {
			// By name, since a request that was cancelled gives no id. Close removes what is left.
			_ = removeDetached(r.engine.Client, container.Name)
		}
	}()
	if _, err := r.engine.ContainerCreate(ctx, container); err != nil {
		return nil, r.explainCreate(container.Config.Image, err)
	}
	if err := r.init.copyInto(ctx, r.engine.Client, container.Name); err != nil {
		return nil, fmt.Errorf("copying the init into the container: %w", err)
	}
	attached, err := r.engine.ContainerAttach(ctx, container.Name, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, fmt.Errorf("attaching to the container: %w", err)
	}
	if _, err := r.engine.ContainerStart(ctx, container.Name, client.ContainerStartOptions{}); err != nil {
		attached.Close()
		return nil, fmt.Errorf("starting the container: %w", err)
	}
	return newGuest(r.engine.Client, container.Name, newLink(attached.HijackedResponse))
}
