package docker

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// managedLabel is on all our images and containers.
	managedLabel = "sandpit.managed"
	// ownerLabel ties a container to the Runtime that made it.
	ownerLabel = "sandpit.owner"

	removeTimeout = 30 * time.Second
	// removeRetryDelay is the pause before a container that is busy ending is asked for again.
	removeRetryDelay = 20 * time.Millisecond
)

// newID is valid in the name of an image or a container.
func newID() string { return strings.ToLower(rand.Text()) }

// containerFor overrides all that the image says about running. The init is told about the app afterwards.
func (r *Runtime) containerFor(image string, spec runtime.Spec) client.ContainerCreateOptions {
	host := &container.HostConfig{
		Init:          new(false),
		RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyDisabled},
		// The engine would keep every byte that passes over the link.
		LogConfig: container.LogConfig{Type: "none"},
		ShmSize:   memoryBytes(spec.Size) / 2, // as Linux does
		Resources: r.engine.limits(spec.Size),
	}
	if !spec.App.Setuid {
		host.SecurityOpt = []string{"no-new-privileges"}
	}
	if spec.App.AllCapabilities {
		host.CapAdd = []string{"ALL"}
		if r.lacksSysResource.Load() {
			host.CapDrop = []string{"SYS_RESOURCE"}
		}
	}
	if len(r.network.HostPorts) > 0 {
		host.ExtraHosts = []string{egress.HostName + ":host-gateway"}
	}
	return client.ContainerCreateOptions{
		Name:       "sandpit-" + newID(),
		HostConfig: host,
		Config: &container.Config{
			Image:      image,
			Labels:     map[string]string{managedLabel: "true", ownerLabel: r.claim.Owner},
			Hostname:   initclient.Hostname,
			Entrypoint: []string{"/" + initName},
			User:       "0:0",
			WorkingDir: "/",
			// The image's settings for Go are the app's, not the init's.
			Env:         []string{"GOMAXPROCS=1", "GOGC=", "GOMEMLIMIT=", "GODEBUG="},
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
			OpenStdin:   true,
			StdinOnce:   true, // so the init's stdin closes however this process ends
		},
	}
}

func memoryBytes(size runtime.Size) int64 { return int64(size.MemoryMiB) << 20 }

// limits holds only those that the engine can enforce, since it refuses some of the others.
func (e *engine) limits(size runtime.Size) container.Resources {
	var limits container.Resources
	if e.info.MemoryLimit {
		limits.Memory = memoryBytes(size)
	}
	if e.info.SwapLimit {
		limits.MemorySwap = limits.Memory // memory and swap together, so no swap
	}
	if e.info.CPUCfsQuota && e.info.CPUCfsPeriod {
		limits.NanoCPUs = int64(min(size.CPUs, e.info.NCPU)) * 1e9
	}
	if e.info.PidsLimit {
		limits.PidsLimit = new(int64(runtime.MaxTasks))
	}
	return limits
}

// isCapabilityFailure recognises an engine that was asked for a capability
// which it lacks itself. Hosts that run an engine nested often withhold
// CAP_SYS_RESOURCE, and the API has no way to ask.
func isCapabilityFailure(err error) bool {
	return err != nil && strings.Contains(err.Error(), "unable to apply caps")
}

func (r *Runtime) explainCreate(image string, err error) error {
	if errdefs.IsNotFound(err) {
		return &runtime.StartError{Reason: fmt.Sprintf("the image %s is no longer in the Docker engine at %s; "+
			"build it again, with `sandpit dev --rebuild` or as a new version", image, r.engine.address)}
	}
	return fmt.Errorf("creating the container: %w", err)
}

// remove kills a container, and takes its anonymous volumes with it. One that is gone already is no error.
func remove(ctx context.Context, engine *client.Client, name string) error {
	for {
		_, err := engine.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		if err == nil || errdefs.IsNotFound(err) {
			return nil
		}
		if !errdefs.IsConflict(err) {
			return err
		}
		if !bounded.Sleep(ctx, removeRetryDelay) {
			return err
		}
	}
}

// removeDetached is remove for a caller whose context may have ended.
func removeDetached(engine *client.Client, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	return remove(ctx, engine, name)
}
