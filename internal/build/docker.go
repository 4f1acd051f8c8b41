package build

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/secrets/secretsprovider"
	"github.com/moby/buildkit/solver/pb"
	docker "github.com/moby/moby/client"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/build/report"
	"github.com/sandpit/sandpit/internal/build/startable"
	"github.com/sandpit/sandpit/internal/egress"
)

// hostGatewayLabel is where a Docker engine's builder gives the host's address, since Docker 24.
const hostGatewayLabel = "org.mobyproject.buildkit.worker.moby.host-gateway-ip"

// A DockerBuilder builds with the BuildKit inside a Docker engine, on any
// system. It speaks to it as buildx does, so it needs no docker command.
type DockerBuilder struct {
	Engine *docker.Client
	// Platform is the engine's.
	Platform v1.Platform
	// Labels are put on every image.
	Labels map[string]string
}

// Build makes an image named tag in the engine, and may leave it there if it
// fails. It does not use req.Disk. Its errors are like those of [Builder.Build].
func (b *DockerBuilder) Build(ctx context.Context, req Request, tag string) (*Image, error) {
	return withMaskedSecrets(req, func(req Request) (*Image, error) { return b.build(ctx, req, tag) })
}

func (b *DockerBuilder) build(ctx context.Context, req Request, tag string) (*Image, error) {
	source, err := openSource(req.Files)
	if err != nil {
		return nil, err
	}
	defer source.close()
	progress := func(line string) {
		if req.Progress != nil {
			req.Progress(report.Printable(line))
		}
	}
	if req.Mirror != "" {
		progress("warning: the registry mirror is not used, since the Docker engine pulls the bases; set registry-mirrors in its daemon.json")
	}

	builder, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer builder.Close()
	attributes, err := b.frontendAttributes(ctx, builder, req)
	if err != nil {
		return nil, err
	}
	options := client.SolveOpt{
		Frontend:      "dockerfile.v0",
		FrontendAttrs: attributes,
		LocalMounts:   source.dirs,
		SharedKey:     req.Files.Root, // lets a later build send only what changed
		Session:       []session.Attachable{&dockerLogins{given: req.Spec.Login}, secretsprovider.FromMap(req.Spec.Secrets)},
		Exports:       []client.ExportEntry{{Type: "moby", Attrs: map[string]string{"name": tag}}},
	}
	failed, err := solveInEngine(ctx, builder, options, progress)
	if base := failed.Base(); err != nil && req.Fresh && base != "" && b.has(ctx, base) {
		progress(fmt.Sprintf("warning: %s cannot be pulled again, so the engine's copies of the bases are used", base))
		delete(attributes, resolveModeAttribute)
		failed, err = solveInEngine(ctx, builder, options, progress)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, explainDocker(err, failed).Locate(err)
	}
	return b.describe(ctx, tag, req.Spec)
}

func (b *DockerBuilder) connect(ctx context.Context) (*client.Client, error) {
	return client.New(ctx, "",
		client.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return b.Engine.DialHijack(ctx, "/grpc", "h2c", nil)
		}),
		client.WithSessionDialer(func(ctx context.Context, protocol string, headers map[string][]string) (net.Conn, error) {
			return b.Engine.DialHijack(ctx, "/session", protocol, headers)
		}))
}

const resolveModeAttribute = "image-resolve-mode"

func (b *DockerBuilder) frontendAttributes(ctx context.Context, builder *client.Client, req Request) (map[string]string, error) {
	workers, err := builder.ListWorkers(ctx)
	if err != nil {
		return nil, errors.Join(context.Cause(ctx), fmt.Errorf("cannot reach BuildKit in the Docker engine: %w\n"+
			"Check that `docker info` works, and that the engine is Docker's own, version 20.10 or later", err))
	}
	attributes := req.Spec.FrontendOptions()
	for name, value := range b.Labels {
		attributes["label:"+name] = value
	}
	if req.Fresh {
		attributes[resolveModeAttribute], attributes["no-cache"] = pb.AttrImageResolveModeForcePull, ""
	}
	if len(req.Network.HostPorts) > 0 {
		address, err := b.hostAddress(ctx, workers)
		if err != nil {
			return nil, fmt.Errorf("finding an address for %s: %w", egress.HostName, err)
		}
		attributes["add-hosts"] = egress.HostName + "=" + address
	}
	return attributes, nil
}

// hostAddress is what Docker calls host-gateway, a name that its builder does not know.
func (b *DockerBuilder) hostAddress(ctx context.Context, workers []*client.WorkerInfo) (string, error) {
	for _, worker := range workers {
		if address := worker.Labels[hostGatewayLabel]; net.ParseIP(address) != nil {
			return address, nil
		}
	}
	bridge, err := b.Engine.NetworkInspect(ctx, "bridge", docker.NetworkInspectOptions{})
	if err != nil {
		return "", err
	}
	for _, subnet := range bridge.Network.IPAM.Config {
		if subnet.Gateway.Is4() {
			return subnet.Gateway.String(), nil
		}
		if first := subnet.Subnet.Addr().Next(); first.Is4() { // a new bridge lists no gateway
			return first.String(), nil
		}
	}
	return "", errors.New("the engine's bridge has no IPv4 address")
}

func solveInEngine(ctx context.Context, builder *client.Client, options client.SolveOpt, progress func(string)) (report.FailedStep, error) {
	statuses := make(chan *client.SolveStatus)
	failed := make(chan report.FailedStep)
	go func() { failed <- report.Follow(statuses, progress) }()
	_, err := builder.Solve(ctx, nil, options, statuses)
	return <-failed, err
}

func (b *DockerBuilder) has(ctx context.Context, name string) bool {
	_, err := b.Engine.ImageInspect(ctx, name)
	return err == nil
}

func (b *DockerBuilder) describe(ctx context.Context, tag string, spec buildspec.Spec) (*Image, error) {
	built, err := b.Engine.ImageInspect(ctx, tag)
	if err != nil {
		return nil, fmt.Errorf("reading the image's configuration: %w", err)
	}
	image := v1.Image{Platform: v1.Platform{OS: built.Os, Architecture: built.Architecture}}
	if built.Config != nil {
		image.Config = built.Config.ImageConfig
	}
	config, err := startable.Config(image, b.Platform, spec)
	if err == nil && len(built.RootFS.Layers) == 0 {
		err = startable.ErrNoFiles
	}
	if err != nil {
		return nil, report.Explain(err).Locate(err)
	}
	return newImage(config), nil
}
