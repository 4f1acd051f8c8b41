package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/serve"
)

func newServe(a *app) *cobra.Command {
	var (
		guests          hostFlags
		options         serve.Options
		acceptEmulation bool
		permitted       []string
		lost            []string
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the MicroVMs API to callers with keys, on your own machine",
		Long: `Serve builds the images that "sandpit deploy --endpoint" or CreateMicrovmImage ask
for, and runs their MicroVMs. Callers sign with a key from "sandpit keys create".
Images, records and MicroVMs survive a restart.

It reads S3 and assumes roles with its own AWS settings, and needs none otherwise.`,
		Example: `  sandpit serve
  sandpit serve --listen :443 --domain sandpit.example.com --tls-cert chain.pem --tls-key key.pem
  sandpit serve --no-auth --terminate-on-stop --artifact-bucket my-artifacts`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Settings, err = guests.settings(); err != nil {
				return err
			}
			options.AcceptEmulation, options.AcceptLoss = acceptEmulation, lost
			if err := a.completeFront(&options, permitted); err != nil {
				return err
			}
			return serve.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	registerFront(flags, &options, &permitted)
	flags.BoolVar(&acceptEmulation, "accept-emulation", false, "start the vm runtime even without KVM, which is slow and is no hardware boundary")
	flags.StringSliceVar(&lost, "accept-loss", nil,
		"start although this `file` is permanently lost: records.db, secrets.key, tokens.key or egress-ca.key; may be repeated")
	flags.BoolVar(&options.TerminateOnStop, "terminate-on-stop", false, "terminate every MicroVM on Ctrl-C or SIGTERM, instead of leaving them running")
	guests.register(flags)
	return cmd
}

// registerFront adds the flags that `serve` and `gateway` share.
func registerFront(flags *pflag.FlagSet, options *serve.Options, permitted *[]string) {
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:9100", "the `address` of the API and of every endpoint")
	flags.StringVar(&options.Domain, "domain", serve.DefaultDomain, "the `domain` that endpoints are hosts under")
	flags.StringVar(&options.PreviewDomain, "preview-domain", "", "the `domain` that preview links and E2B's ports are hosts under (default: that of --domain)")
	registerPublicPorts(flags, &options.E2BPublicPorts)
	flags.StringVar(&options.TLSCert, "tls-cert", "", "the PEM `file` of the certificate and its chain; read again when it changes")
	flags.StringVar(&options.TLSKey, "tls-key", "", "the PEM `file` of the certificate's private key")
	flags.BoolVar(&options.BehindTLSProxy, "behind-tls-proxy", false, "allow plain HTTP beyond the loopback, since a proxy in front terminates TLS")
	flags.BoolVar(&options.NoAuth, "no-auth", false, "serve anyone who can connect (only on the loopback)")
	flags.StringSliceVar(&options.ArtifactBuckets, "artifact-bucket", nil, "an S3 `bucket` that zips may be read from; may be repeated")
	flags.StringArrayVar(&options.Roles, "allow-role", nil, "give credentials to guests launched with the execution role of this `ARN`; may be repeated")
	flags.DurationVar(&options.MaxLifetime, "max-lifetime", engine.MaxLifetime, "the longest `time` to a MicroVM's deadline, and the default")
	flags.DurationVar(&options.MaxSuspended, "max-suspended", control.DefaultMaxSuspended, "the longest `time` that a workspace may stay suspended")
	flags.StringVar(&options.AlarmWebhook, "alarm-webhook", "", "post each change of an alarm to this `URL`, as JSON (default $SANDPIT_ALARM_WEBHOOK)")
	flags.StringVar(&options.MetricsTokenFile, "metrics-token-file", "", "the `file` of the bearer token that opens /metrics; or set SANDPIT_METRICS_TOKEN")
	registerPermitted(flags, permitted)
	registerLogFormat(flags, &options.LogFormat)
}

func registerPermitted(flags *pflag.FlagSet, permitted *[]string) {
	flags.StringSliceVar(permitted, "permit-egress", nil, "let a sandbox's egress.allow open, and its FROM pull from, the private addresses in this `CIDR`; may be repeated")
}

func registerLogFormat(flags *pflag.FlagSet, format *string) {
	flags.StringVar(format, "log-format", "text", "the log's `format`: text or json")
}

// completeFront adds what registerFront's flags do not set directly.
func (a *app) completeFront(options *serve.Options, permitted []string) (err error) {
	if options.MaxSuspended == 0 {
		return errors.New("--max-suspended 0: give a time, such as 168h")
	}
	options.Region, options.Console = cmp.Or(a.config.Region, os.Getenv("AWS_REGION"), "us-east-1"), a.Err
	options.AlarmWebhook, options.MetricsToken = cmp.Or(options.AlarmWebhook, os.Getenv("SANDPIT_ALARM_WEBHOOK")), os.Getenv("SANDPIT_METRICS_TOKEN")
	options.Network.Permitted, err = parseCIDRs("--permit-egress", permitted)
	return err
}

func parseCIDRs(flag string, texts []string) (prefixes []netip.Prefix, _ error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s %q: give a CIDR, such as 10.1.0.0/16 or 10.1.2.3/32", flag, text)
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes, nil
}

// hostFlags belong to the commands that run other people's guests: `serve` and `worker`.
type hostFlags struct {
	engine                    engineFlags
	acceptNoLimits, noSharing bool
	reserveMiB                int
}

func (f *hostFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.acceptNoLimits, "accept-no-limits", false, "start even if guests' memory and CPU cannot be limited")
	flags.BoolVar(&f.noSharing, "no-shared-memory", false, "give each MicroVM its own copy of its snapshot's memory and files, which is slower and takes more memory")
	flags.IntVar(&f.reserveMiB, "memory-reserve", 0, "refuse launches that would leave less than this many `MiB` free (default: by the machine's size)")
	f.engine.register(flags)
	f.engine.registerSpares(flags)
}

func (f *hostFlags) settings() (node.Settings, error) {
	settings, err := f.engine.settings()
	settings.AcceptNoLimits, settings.NoSharing, settings.ReserveMiB = f.acceptNoLimits, f.noSharing, f.reserveMiB
	return settings, err
}
