//go:build linux && cluster

package cluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/s3server"
)

const (
	chart   = "../../packaging/helm/sandpit"
	apiHost = "sandpit.default.svc.cluster.local"
	service = "service: shop\nprovider: { name: aws }\nsandboxes:\n  app: { artifact: ./app, hooks: { ready: true, port: 8080 } }\n"
)

const dockerfile = `FROM scratch
COPY app busybox /
RUN ["/busybox", "sh", "-c", "echo by a RUN step >/built"]
CMD ["/app"]
`

// fleet is a release of the chart, and a developer on the hub who uses it.
type fleet struct {
	*cluster
	// storage is the values for the database and the bucket.
	storage   []string
	developer harness.Project
	settings  aws.Config
	client    *client.Client
	// publicURL stands in for the Internet. It replies with the caller's address.
	publicURL string
}

// newFleet starts what the hub serves, for as long as t lasts.
func newFleet(t *testing.T) *fleet {
	database, bucket := testkit.Must(url.Parse(postgres.Start(t).URL))(t), s3server.Start(t)
	database.Host = expose(t, database.Host)
	public := testkit.Must(net.Listen("tcp", publicIP+":0"))(t)
	go func() {
		_ = http.Serve(public, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			fmt.Fprint(w, r.RemoteAddr)
		}))
	}()
	return &fleet{
		storage: []string{
			"database.url=" + database.String(),
			"bucket.url=s3://" + bucket.Bucket, "bucket.endpoint=http://" + expose(t, strings.TrimPrefix(bucket.Endpoint, "http://")),
			"bucket.accessKeyId=" + bucket.AccessKeyID, "bucket.secretAccessKey=" + bucket.SecretAccessKey,
		},
		developer: testkit.Must(harness.NewScratchProject(testkit.Programs(t), probe.Package, service))(t),
		publicURL: "http://" + public.Addr().String(),
	}
}

// helm installs or upgrades the release, and waits for it.
func (f *fleet) helm(t *testing.T, command string, values ...string) {
	t.Helper()
	image := testkit.Must(name.NewTag(os.Getenv(imageVariable)))(t)
	args := []string{command, "sandpit", chart, "--values=testdata/values.yaml"}
	for _, value := range append(append(values, f.storage...), "image.repository="+image.Context().Name(), "image.tag="+image.TagStr()) {
		args = append(args, "--set-string="+value)
	}
	run(t, "helm", args...)
	f.awaitPods(t)
}

// awaitPods waits until two gateways, two workers and a builder are ready, of the latest revision, and no other pod is left.
func (f *fleet) awaitPods(t *testing.T) {
	t.Helper()
	run(t, "kubectl", "rollout", "status", "deploy", "--selector=app.kubernetes.io/instance=sandpit", "--timeout="+patience.String())
	await(t, "the fleet is whole", func() error {
		const each = `{range .items[*]}{.status.conditions[?(@.type=="Ready")].status}{.metadata.deletionTimestamp} {end}`
		if states := run(t, "kubectl", "get", "pods", "--output=jsonpath="+each); states != "True True True True True" {
			return fmt.Errorf("its pods are %s", states)
		}
		return nil
	})
}

// pods returns a field of each of a component's pods.
func pods(t *testing.T, component, field string) []string {
	t.Helper()
	return strings.Fields(run(t, "kubectl", "get", "pods", "--selector=app.kubernetes.io/component="+component, "--output=jsonpath={.items[*]."+field+"}"))
}

func serviceIP(t *testing.T) string {
	return run(t, "kubectl", "get", "service", "sandpit", "--output=jsonpath={.spec.clusterIP}")
}

// connect follows the chart's notes: it makes a key, and trusts the certificate that the chart made.
func (f *fleet) connect(t *testing.T) {
	var key aws.Credentials
	printed := run(t, "kubectl", "exec", "deploy/sandpit-gateway", "--", "sandpit", "keys", "create", "admin", "--json")
	testkit.Check(t, json.Unmarshal([]byte(printed), &key))
	encoded := run(t, "kubectl", "get", "secret", "sandpit-tls", `--output=jsonpath={.data.tls\.crt}`)
	certificate := string(testkit.Must(base64.StdEncoding.DecodeString(encoded))(t))

	testkit.WriteTree(t, hubPath(""), map[string]string{"sandpit.crt": certificate, "hosts": serviceIP(t) + " " + apiHost + "\n"})
	run(t, "mount", "--bind", hubPath("hosts"), "/etc/hosts") // in the hub's own mounts
	f.developer.Env = []string{
		"AWS_ACCESS_KEY_ID=" + key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + key.SecretAccessKey, "AWS_CA_BUNDLE=" + hubPath("sandpit.crt"),
	}
	f.settings = testkit.Must(config.LoadDefaultConfig(t.Context(), config.WithRegion("us-east-1"),
		config.WithSharedConfigFiles([]string{}), config.WithSharedCredentialsFiles([]string{}),
		config.WithCredentialsProvider(credentials.StaticCredentialsProvider{Value: key}),
		config.WithCustomCABundle(strings.NewReader(certificate))))(t)
	testkit.Check(t, f.reconnect(t))
}

// reconnect gives the client, and these guests, new connections. One to a node that is gone would hang for minutes.
func (f *fleet) reconnect(t *testing.T, guests ...*guest) error {
	f.client = testkit.Must(client.New(f.settings, "https://"+apiHost))(t)
	for _, g := range guests {
		vm, err := f.client.Find(limited(t, callTimeout), g.ID)
		if err != nil {
			return err
		}
		g.MicroVM = vm
	}
	return nil
}

// sandpit runs a developer's command through the Service, which must succeed.
func (f *fleet) sandpit(t *testing.T, command string, args ...string) string {
	t.Helper()
	line := append([]string{command, "--endpoint=https://" + apiHost}, args...)
	return testkit.Must(output(f.developer.Command(limited(t, patience), line...)))(t)
}

func (f *fleet) showState(t *testing.T) {
	for _, args := range [][]string{{"get", "nodes,pods", "--output=wide"}, {"events", "--types=Warning"}} {
		text, _ := exec.Command("kubectl", append(args, "--request-timeout=10s")...).CombinedOutput() // a failure is in the text
		t.Logf("%s", text)
	}
	showLogs(t, "*.log", 6)
	showLogs(t, "n?/log/pods/*/*/*.log", 60)
}
