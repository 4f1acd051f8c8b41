//go:build linux

package child

import (
	"context"
	"errors"
	"maps"

	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/solver/pb"
	"github.com/moby/buildkit/source"
	httpsource "github.com/moby/buildkit/source/http"
	sourcetypes "github.com/moby/buildkit/source/types"
	"github.com/moby/buildkit/worker/base"

	"github.com/sandpit/sandpit/internal/egress"
)

var errGitSource = errors.New("ADD cannot fetch a git repository, since git would run outside the sandbox")

// useProxy sends a build's downloads through this machine's proxy. It drops build arguments that
// name that proxy: Docker needs them, but here a step may not dial the proxy.
func useProxy(build *Build) {
	if proxy := egress.ProxyFromEnvironment(); proxy != nil {
		build.Network.Policy.Proxy = proxy
		maps.DeleteFunc(build.Spec.Args, proxy.IsNamedBy)
	}
}

// confineSources makes ADD follow the policy of the RUN steps. BuildKit fetches its
// sources in this process, which is on the host's network.
func confineSources(worker *base.Worker, access egress.Access) error {
	downloads, err := httpsource.NewSource(httpsource.Opt{CacheAccessor: worker.CacheMgr, Transport: access.Transport(newTransport())})
	if err != nil {
		return err
	}
	worker.HTTPSource, worker.GitSource = downloads, nil
	worker.SourceManager.Register(downloads)
	worker.SourceManager.Register(refusedGit{})
	return nil
}

// refusedGit takes the place of BuildKit's git source.
type refusedGit struct{}

func (refusedGit) Schemes() []string { return []string{sourcetypes.GitScheme} }

func (refusedGit) Identifier(string, string, map[string]string, *pb.Platform) (source.Identifier, error) {
	return nil, errGitSource
}

func (refusedGit) Resolve(context.Context, source.Identifier, *session.Manager, solver.Vertex) (source.SourceInstance, error) {
	return nil, errGitSource
}
