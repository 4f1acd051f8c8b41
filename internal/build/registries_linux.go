package build

import (
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// namedRegistries lists, as host:port, the mirror and the registries of Docker's stored logins.
func namedRegistries(mirror *url.URL) (named []string) {
	add := func(registry *url.URL) {
		named = append(named, net.JoinHostPort(registry.Hostname(), egress.PortOf(registry)))
		if registry.Port() == "" && hostname.IsLoopback(registry.Host) { // where plain HTTP is tried next
			named = append(named, net.JoinHostPort(registry.Hostname(), "80"))
		}
	}
	if mirror != nil {
		add(mirror)
	}
	stored, err := dockerhost.Config()
	if err != nil { // a pull that needs a login reports it
		return named
	}
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(stored.AuthConfigs)), maps.Keys(stored.CredentialHelpers)) {
		if !strings.Contains(key, "://") {
			key = "https://" + key
		}
		if registry, err := url.Parse(key); err == nil && registry.Hostname() != "" {
			add(registry)
		}
	}
	return named
}
