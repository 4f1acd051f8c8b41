package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	goruntime "runtime"
	"slices"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/docker"
)

type RuntimeName string

const (
	GVisor RuntimeName = "gvisor"
	VM     RuntimeName = "vm"
	Docker RuntimeName = "docker"
)

// Runtimes are all that there are.
var Runtimes = []RuntimeName{GVisor, VM, Docker}

// ChooseRuntime reads the value of --runtime.
func ChooseRuntime(name string) (RuntimeName, error) {
	switch chosen := RuntimeName(name); {
	case name == "auto" && goruntime.GOOS == "linux":
		return GVisor, nil
	case name == "auto":
		return Docker, nil
	case slices.Contains(Runtimes, chosen):
		return chosen, nil
	default:
		return "", fmt.Errorf("--runtime %s: choose auto, gvisor, vm or docker", name)
	}
}

type buildFunc = func(context.Context, build.Request) (*build.Image, error)

// backend is how this machine builds images and runs them.
type backend struct {
	runtime runtime.Runtime
	build   buildFunc
	// addParent is [builder.Builder.AddParent].
	addParent func(ctx context.Context, dir, disk string) error
	// checkSnapshot and freeDiskImage are for [snapshot.Store], and may be nil.
	checkSnapshot func(dir string) error
	freeDiskImage func(disk string) error
	// freeMemory is nil where guests do not use this machine's own.
	freeMemory func() int64
	// keepPrograms is nil if snapshots need no program of the release that took them.
	keepPrograms func() error
	close        func() error
}

// openBackend keeps guests that can be adopted under persistentDir.
func (n *Node) openBackend(ctx context.Context, persistentDir string) (*backend, error) {
	guestInit, err := helpers.Find(helpers.Guest)
	if err != nil {
		return nil, err
	}
	switch name := n.options.Runtime; name {
	case GVisor:
		return n.openGVisor(ctx, filepath.Join(persistentDir, string(name)), guestInit)
	case VM:
		return n.openVM(ctx, filepath.Join(persistentDir, string(name)), guestInit)
	case Docker:
		return n.openDocker(ctx, filepath.Join(n.Session.Dir, string(name)), guestInit)
	default:
		return nil, fmt.Errorf("there is no runtime named %q", name)
	}
}

func (n *Node) openDocker(ctx context.Context, dir, guestInit string) (*backend, error) {
	rt, err := docker.New(ctx, docker.Options{Dir: dir, Init: guestInit, Network: n.options.Network})
	if err != nil {
		return nil, err
	}
	n.options.Reporter.Notice("The docker runtime has no snapshots and no egress control: each launch starts a container, which can reach whatever Docker lets it.")
	freeImage := func(disk string) error { rt.Discard(disk); return nil }
	return &backend{runtime: rt, build: rt.Build, addParent: docker.AddParent, freeDiskImage: freeImage, close: rt.Close}, nil
}

// clearSession ends the guests of a dead process, whichever runtime it used.
func clearSession(ctx context.Context, sessionDir string) (ended int, err error) {
	guests, hostErr := clearHost(sessionDir)
	containers, dockerErr := docker.Clear(ctx, filepath.Join(sessionDir, string(Docker)))
	return guests + containers, errors.Join(hostErr, dockerErr)
}
