package cli

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/lines"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/records"
	"github.com/sandpit/sandpit/internal/serve"
)

// databaseVariable is no flag, since the URL holds a password.
const databaseVariable = "SANDPIT_DATABASE_URL"

func newGateway(a *app) *cobra.Command {
	var (
		options   serve.GatewayOptions
		permitted []string
	)
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve the MicroVMs API for a fleet of workers",
		Long: `A gateway is "sandpit serve" without the guests, which run on workers. It keeps its
records in the PostgreSQL database at SANDPIT_DATABASE_URL, and images and snapshots
in a bucket, so any number of gateways can serve one fleet. The Helm chart runs it.

It signs for the bucket with SANDPIT_BUCKET_ACCESS_KEY_ID and
SANDPIT_BUCKET_SECRET_ACCESS_KEY, or else with its own AWS settings.`,
		Example: `  sandpit gateway --bucket s3://my-sandpit --fleet-ca-cert ca.pem --fleet-ca-key ca-key.pem --join-token-file token`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.completeFront(&options.Options, permitted); err != nil {
				return err
			}
			options.DatabaseURL, options.Network.Proxy = os.Getenv(databaseVariable), egress.ProxyFromEnvironment()
			options.Bucket.AccessKeyID, options.Bucket.SecretAccessKey = os.Getenv("SANDPIT_BUCKET_ACCESS_KEY_ID"), os.Getenv("SANDPIT_BUCKET_SECRET_ACCESS_KEY")
			return serve.RunGateway(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	registerFront(flags, &options.Options, &permitted)
	flags.StringVar(&options.Bucket.URL, "bucket", "", "the `URL` of the bucket for images and snapshots: s3://NAME or s3://NAME/PREFIX")
	flags.StringVar(&options.Bucket.Endpoint, "bucket-endpoint", "", "the `URL` of the bucket's server, if that is not AWS; workers must reach it too")
	flags.StringVar(&options.Bucket.Region, "bucket-region", "", "the bucket's `region` (default: by the AWS settings)")
	flags.StringVar(&options.FleetListen, "fleet-listen", "127.0.0.1:9101", "the `address` for workers and other gateways")
	flags.StringVar(&options.Advertise, "advertise", "", "the `address` at which other gateways reach --fleet-listen (default: that one)")
	flags.StringVar(&options.CACert, "fleet-ca-cert", "", "the PEM `file` of the CA by which gateways and workers know each other")
	flags.StringVar(&options.CAKey, "fleet-ca-key", "", "the PEM `file` of that CA's private key")
	flags.StringVar(&options.JoinTokenFile, "join-token-file", "", "admit the workers that have the secret in this `file`")
	flags.StringArrayVar(&options.WorkerAccounts, "worker-account", nil, "admit the pods of this service `account`, as NAMESPACE/NAME; may be repeated")
	flags.StringArrayVar(&options.BuilderAccounts, "builder-account", nil, "admit the pods of this service `account` as builders, and no others; may be repeated")
	flags.DurationVar(&options.LostAfter, "lost-after", 2*time.Minute, "end the running MicroVMs of a worker that has been silent for this `time`")
	flags.Int64Var(&options.LogBudgetMiB, "log-size", lines.DefaultBudgetBytes>>20, "how many `MiB` of guests' logs the database keeps")
	flags.DurationVar(&options.StopWait, "stop-wait", 0, "go on serving for this `time` after SIGTERM, while a load balancer notices")
	registerProbes(flags, &options.HealthListen)
	return cmd
}

func newWorker(a *app) *cobra.Command {
	var (
		guests                  hostFlags
		options                 serve.WorkerOptions
		permitted, clusterCIDRs []string
		clusterDomains          []string
		cacheMiB                int64
	)
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Run a fleet's MicroVMs and builds on this machine",
		Long: `A worker joins a fleet through its gateways, and needs no credentials for the database
or the bucket. On Ctrl-C or SIGTERM it drains: it suspends its MicroVMs, which go on
elsewhere. If it is killed, they run on, and the next worker here takes them over.`,
		Example: `  sandpit worker --gateway 10.0.0.4:9101 --listen 10.0.0.5:9102 --fleet-ca-cert ca.pem --join-token-file token`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Settings, err = guests.settings(); err != nil {
				return err
			}
			if options.Network.Permitted, err = parseCIDRs("--permit-egress", permitted); err != nil {
				return err
			}
			if options.Network.Cluster.CIDRs, err = parseCIDRs("--cluster-cidr", clusterCIDRs); err != nil {
				return err
			}
			options.Network.Cluster.Domains, options.CacheBytes, options.Release, options.Console = clusterDomains, cacheMiB<<20, cmd.Root().Version, a.Err
			return serve.RunWorker(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Gateways, "gateway", nil, "the `address` of a gateway's --fleet-listen, or of a Service before them; may be repeated")
	flags.StringVar(&options.CACert, "fleet-ca-cert", "", "the PEM `file` of the CA by which gateways and workers know each other")
	flags.StringVar(&options.JoinToken, "join-token-file", "", "the `file` of the gateways' secret, or of the pod's projected token")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:9102", "the `address` for gateways")
	flags.StringVar(&options.Advertise, "advertise", "", "the `address` at which gateways reach --listen (default: that one)")
	flags.StringVar((*string)(&options.Role), "role", string(protocol.RunAndBuild), "the `work` that it does: run, build or all")
	flags.StringSliceVar(&options.CPUFeatures, "cpu-features", nil, "build images with only these processor `features`, so that workers with older processors can run them")
	flags.Int64Var(&cacheMiB, "cache-size", 10<<10, "how many `MiB` of images and snapshots it keeps beyond those in use")
	flags.StringSliceVar(&clusterCIDRs, "cluster-cidr", nil, "close this `CIDR` of pods or Services to guests, whatever else opens it; may be repeated")
	flags.StringSliceVar(&clusterDomains, "cluster-domain", nil, "keep guests from looking up names in this `domain`, such as cluster.local; may be repeated")
	flags.DurationVar(&options.DrainWait, "drain-wait", 0, "let MicroVMs run on for this `time` before a drain moves them")
	flags.DurationVar(&options.DrainTimeout, "drain-timeout", 10*time.Minute, "the longest `time` that a drain may take to move them")
	flags.BoolVar(&options.Supervise, "supervise", false, "restart the worker if it dies, so that a container's guests outlive that")
	registerProbes(flags, &options.HealthListen)
	registerPermitted(flags, &permitted)
	registerLogFormat(flags, &options.LogFormat)
	guests.register(flags)
	return cmd
}

func registerProbes(flags *pflag.FlagSet, address *string) {
	flags.StringVar(address, "health-listen", "", "answer /livez and /readyz at this `address`, in plain HTTP")
}

// openFleetKeys returns the keys in a fleet's database.
func openFleetKeys(ctx context.Context, url string) (_ *auth.Keys, done func(), err error) {
	db, err := database.Open(ctx, url, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	return auth.KeysIn(records.NewMirror(db).Keys()), db.Close, nil
}
