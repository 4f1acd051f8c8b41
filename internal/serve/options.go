package serve

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// DefaultDomain is under localhost, whose names browsers and many resolvers take for the loopback.
const DefaultDomain = "sandpit.localhost"

// longestLifetime is the most that the API's integer can say.
const longestLifetime = math.MaxInt32 * time.Second

var (
	domainPattern = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z]([a-z0-9-]*[a-z0-9])?$`)
	rolePattern   = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role/[!-~]+$`)
)

type Options struct {
	node.Settings
	// Listen is a host and port.
	Listen string
	NoAuth bool
	// TLSCert and TLSKey are PEM files. Both are empty for plain HTTP.
	TLSCert, TLSKey string
	// BehindTLSProxy allows plain HTTP beyond the loopback.
	BehindTLSProxy bool
	// Domain is what the endpoints' host names end in.
	Domain string
	// PreviewDomain is what preview links' host names end in. Empty means Domain.
	PreviewDomain string
	// E2BPublicPorts lets anyone reach the ports of a sandbox that E2B's SDKs have made.
	E2BPublicPorts bool
	// ArtifactBuckets are the only ones that zips are read from.
	ArtifactBuckets []string
	// Roles are the ARNs of the only execution roles whose credentials guests get.
	Roles []string
	// MaxLifetime is the furthest that a MicroVM's deadline may be, and the default.
	MaxLifetime time.Duration
	// MaxSuspended is how long a MicroVM that is suspended at its deadline may stay so. Zero means the default.
	MaxSuspended time.Duration
	// TerminateOnStop ends the MicroVMs with the server, instead of leaving them for the next.
	TerminateOnStop bool
	// Region is that of a request with no signature to name one.
	Region string
	// AlarmWebhook is a URL that each change of an alarm is posted to, or empty.
	AlarmWebhook string
	// MetricsTokenFile holds the bearer token of /metrics. Without one, MetricsToken is that token, or empty.
	MetricsTokenFile, MetricsToken string
	// LogFormat is "text" or "json".
	LogFormat string
	Console   io.Writer
}

func isDomain(text string) bool {
	return domainPattern.MatchString(hostname.Of(text)) && len(text) <= len(hostname.Of(text))+1
}

func (o Options) check() error {
	if _, _, err := net.SplitHostPort(o.Listen); err != nil {
		return fmt.Errorf("--listen %q: give a host and a port, such as 127.0.0.1:9100", o.Listen)
	}
	for _, role := range o.Roles {
		if !rolePattern.MatchString(role) {
			return fmt.Errorf("--allow-role %q: give a role's ARN, such as arn:aws:iam::123456789012:role/agent", role)
		}
	}
	for _, name := range o.AcceptLoss {
		if !slices.Contains(preflight.Files, name) {
			return fmt.Errorf("--accept-loss %q: give one of %s", name, strings.Join(preflight.Files, ", "))
		}
	}
	switch public := !hostname.IsLoopback(o.Listen); {
	case o.NoAuth && public:
		return fmt.Errorf("--listen %s: with --no-auth anyone who connects can run code, so listen on the loopback, such as 127.0.0.1", o.Listen)
	case o.NoAuth && o.BehindTLSProxy:
		return errors.New("with --no-auth, anyone who reaches the proxy could run code\nLeave it out, and make a key with `sandpit keys create`")
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together: give both")
	case public && o.TLSCert == "" && !o.BehindTLSProxy:
		return fmt.Errorf("--listen %s: plain HTTP is for the loopback only\nGive --tls-cert and --tls-key, or --behind-tls-proxy if a proxy in front ends TLS", o.Listen)
	case !isDomain(o.Domain):
		return fmt.Errorf("--domain %q: give a bare host name, such as %s", o.Domain, DefaultDomain)
	case o.PreviewDomain != "" && !isDomain(o.PreviewDomain):
		return fmt.Errorf("--preview-domain %q: give a bare host name, such as previews.example.net", o.PreviewDomain)
	case o.MaxLifetime < engine.MaxLifetime || o.MaxLifetime > longestLifetime:
		return fmt.Errorf("--max-lifetime %s: give a time from 8h to %dh, such as 72h", o.MaxLifetime, longestLifetime/time.Hour)
	case o.MaxSuspended < 0 || o.MaxSuspended > longestLifetime:
		return fmt.Errorf("--max-suspended %s: give a time up to %dh, such as 168h", o.MaxSuspended, longestLifetime/time.Hour)
	case o.ReserveMiB < 0:
		return fmt.Errorf("--memory-reserve %d: give a number of MiB, such as 1024", o.ReserveMiB)
	case o.AlarmWebhook != "" && !isWebhook(o.AlarmWebhook):
		return errors.New("--alarm-webhook: give a URL that starts with https:// or http://")
	}
	return checkLogFormat(o.LogFormat)
}

func checkLogFormat(format string) error {
	if format != "text" && format != "json" {
		return fmt.Errorf("--log-format %q: give text or json", format)
	}
	return nil
}
