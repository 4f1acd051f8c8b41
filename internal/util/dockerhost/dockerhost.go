// Package dockerhost finds the Docker engine that the docker command would use.
// It reads Docker's settings and writes none.
package dockerhost

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/context"
	"github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/moby/moby/client"
)

const (
	contextVariable = "DOCKER_CONTEXT"
	tlsVariable     = "DOCKER_TLS"
	// defaultContext is not stored: it stands for the variables and their defaults.
	defaultContext = "default"
)

// Engine says how to reach a Docker engine. It holds no secret, so it can be saved as JSON.
type Engine struct {
	// Host is an address in the form of DOCKER_HOST.
	Host string `json:"host"`
	// Context is the Docker context that gave Host, if any.
	Context string `json:"context,omitempty"`
	// TLSDir may hold ca.pem, cert.pem and key.pem. It is empty without TLS.
	TLSDir        string `json:"tlsDir,omitempty"`
	SkipTLSVerify bool   `json:"skipTLSVerify,omitempty"`
}

// Config reads Docker's config.json, which may be missing.
func Config() (*configfile.ConfigFile, error) {
	dir := configDir()
	if dir == "" {
		return configfile.New(""), nil
	}
	return config.Load(dir)
}

// configDir is empty for a user with no home. Unlike [config.Dir], it reads DOCKER_CONFIG at each call.
func configDir() string {
	dir := os.Getenv(config.EnvOverrideConfigDir)
	if home, err := os.UserHomeDir(); dir == "" && err == nil {
		return filepath.Join(home, ".docker")
	}
	return dir
}

// Find follows DOCKER_HOST, else DOCKER_CONTEXT, else the current context. It contacts nothing.
func Find() (Engine, error) {
	if host := os.Getenv(client.EnvOverrideHost); host != "" {
		return fromVariables(host), nil
	}
	settings, err := Config()
	if err != nil {
		return Engine{}, fmt.Errorf("reading Docker's settings: %w", err)
	}
	name := cmp.Or(os.Getenv(contextVariable), settings.CurrentContext, defaultContext)
	if name == defaultContext {
		return fromVariables(client.DefaultDockerHost), nil
	}
	engine, err := fromContext(name)
	if err != nil {
		return Engine{}, fmt.Errorf("cannot use the Docker context %q: %w\nChoose one of `docker context ls` with `docker context use` or %s", name, err, contextVariable)
	}
	return engine, nil
}

func fromVariables(host string) Engine {
	if !strings.Contains(host, "://") {
		host = "tcp://" + host
	}
	engine := Engine{Host: host}
	if verify := os.Getenv(client.EnvTLSVerify) != ""; verify || os.Getenv(tlsVariable) != "" {
		engine.TLSDir, engine.SkipTLSVerify = cmp.Or(os.Getenv(client.EnvOverrideCertPath), configDir(), "."), !verify
	}
	return engine
}

func fromContext(name string) (Engine, error) {
	contexts := store.New(filepath.Join(configDir(), "contexts"), store.NewConfig(nil,
		store.EndpointTypeGetter(docker.DockerEndpoint, func() any { return &docker.EndpointMeta{} })))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return Engine{}, err
	}
	endpoint, err := docker.EndpointFromContext(metadata)
	if err != nil {
		return Engine{}, err
	}
	engine := Engine{Host: cmp.Or(endpoint.Host, client.DefaultDockerHost), Context: name, SkipTLSVerify: endpoint.SkipTLSVerify}
	files, err := contexts.ListTLSFiles(name)
	if len(files[docker.DockerEndpoint]) > 0 {
		engine.TLSDir = filepath.Join(contexts.GetStorageInfo(name).TLSPath, docker.DockerEndpoint)
	}
	return engine, err
}

func (e Engine) String() string {
	if e.Context == "" {
		return e.Host
	}
	return fmt.Sprintf("%s (context %s)", e.Host, e.Context)
}

// Local reports whether the engine is behind a Unix socket of this machine.
func (e Engine) Local() bool { return strings.HasPrefix(e.Host, "unix://") }

// Client makes a client, which connects when it is first used.
func (e Engine) Client() (*client.Client, error) {
	endpoint := docker.Endpoint{EndpointMeta: docker.EndpointMeta{Host: e.Host, SkipTLSVerify: e.SkipTLSVerify}}
	if e.TLSDir != "" {
		tls := &context.TLSData{}
		for name, content := range map[string]*[]byte{"ca.pem": &tls.CA, "cert.pem": &tls.Cert, "key.pem": &tls.Key} {
			pem, err := os.ReadFile(filepath.Join(e.TLSDir, name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			*content = pem
		}
		endpoint.TLSData = tls
	}
	options, err := endpoint.ClientOpts()
	if err != nil {
		return nil, err
	}
	return client.New(options...)
}
