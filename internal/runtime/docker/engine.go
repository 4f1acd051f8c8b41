package docker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/platforms"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

// connectTimeout leaves Docker Desktop time to wake its VM.
const connectTimeout = 30 * time.Second

// engine is a Docker engine that has answered.
type engine struct {
	*client.Client
	address dockerhost.Engine
	info    system.Info
}

func connect(ctx context.Context, address dockerhost.Engine) (*engine, error) {
	api, err := address.Client()
	if err != nil {
		return nil, unreachable(address, err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	answer, err := api.Info(ctx, client.InfoOptions{})
	if err != nil {
		api.Close()
		return nil, unreachable(address, err)
	}
	return &engine{api, address, answer.Info}, nil
}

func unreachable(address dockerhost.Engine, err error) error {
	advice := "Start Docker, or name another engine with DOCKER_HOST or `docker context use`; then check it with `docker info`"
	if address.Local() && strings.Contains(err.Error(), "permission denied") { // the client drops the error's type
		advice = `Give your user access, and log in again: sudo usermod -aG docker "$USER"`
	}
	return fmt.Errorf("cannot reach the Docker engine at %s: %w\n%s", address, err, advice)
}

func (e *engine) platform() v1.Platform {
	normal := platforms.Normalize(v1.Platform{OS: e.info.OSType, Architecture: e.info.Architecture})
	return v1.Platform{OS: normal.OS, Architecture: normal.Architecture}
}

func (e *engine) checkRuns(init *initProgram) error {
	switch platform := e.platform(); {
	case platform.OS != "linux":
		return fmt.Errorf("the Docker engine at %s runs %s containers\nSwitch it to Linux containers", e.address, platform.OS)
	case platform.Architecture != init.architecture:
		return fmt.Errorf("the Docker engine at %s is for %s, but %s is for %s\n"+
			"Use another engine, or replace that file with a build of ./cmd/sandpit-guest for GOOS=linux GOARCH=%[2]s",
			e.address, platform.Architecture, init.path, init.architecture)
	}
	return nil
}
