//go:build linux && cluster

package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	hubIP = "10.77.0.1"
	// The next three are from the ranges for documentation. Guests may reach those, so only cluster.cidrs closes the first two.
	podRange     = "198.51.100.0/24"
	serviceRange = "192.0.2.0/24"
	publicIP     = "203.0.113.1"

	apiServiceIP = "192.0.2.1"
	// nodeGrace is how long a node may be silent before it is NotReady. Kubernetes' default is 50s.
	nodeGrace = "15s"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s:6443", certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`

// cluster is Kubernetes, with nothing of sandpit's.
type cluster struct {
	apiServer *os.Process
	nodes     []*node
}

// makeBridge gives it a fixed MAC address, or it would take that of one node's link after another.
func makeBridge(t *testing.T) {
	shell(t, `ip link add br0 address 02:00:00:00:00:01 type bridge; ip addr add %s/24 dev br0; ip addr add %s/32 dev br0; ip link set br0 up`, hubIP, publicIP)
}

// startCluster leaves KUBECONFIG naming an administrator.
func startCluster(t *testing.T) *cluster {
	c := &cluster{nodes: []*node{
		{name: "n1", ip: "10.77.0.11", pods: "198.51.100.0/25"},
		{name: "n2", ip: "10.77.0.12", pods: "198.51.100.128/25"},
	}}
	c.writeCredentials(t)
	c.startControlPlane(t)
	writePauseImage(t)
	for _, n := range c.nodes {
		c.boot(t, n)
	}
	c.awaitNodes(t)
	await(t, "pods can be made", succeeds("kubectl", "get", "serviceaccount", "default"))
	c.routeServicesThrough(t, c.nodes[0])
	return c
}

// writeCredentials makes one certificate, which is the API server's and its own CA. Its key also signs service accounts' tokens.
func (c *cluster) writeCredentials(t *testing.T) {
	key := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.ParseIP(hubIP), net.ParseIP(apiServiceIP)},
	}
	certificate := testkit.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	files := map[string]string{
		"api.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		"api.key": string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: testkit.Must(x509.MarshalECPrivateKey(key))(t)})),
	}
	addUser := func(file, user, group string) {
		token := rand.Text()
		files["tokens.csv"] += fmt.Sprintf("%s,%s,%[2]s,%s\n", token, user, group)
		files[file] = fmt.Sprintf(kubeconfig, hubIP, hubPath("api.crt"), token)
	}
	addUser("admin.conf", "admin", "system:masters")
	for _, n := range c.nodes {
		addUser(n.name+".conf", "system:node:"+n.name, "system:nodes")
	}
	files["Corefile"] = fmt.Sprintf("cluster.local {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s test\n }\n}\n", hubIP, hubPath("admin.conf"))
	testkit.WriteTree(t, hubPath(""), files)
	testkit.Check(t, os.Chmod(hubPath("admin.conf"), 0o600)) // or helm warns
	for variable, name := range map[string]string{"KUBECONFIG": "admin.conf", "KUBECACHEDIR": "kubectl", "HELM_CACHE_HOME": "helm"} {
		testkit.Check(t, os.Setenv(variable, hubPath(name)))
	}
}

func (c *cluster) startControlPlane(t *testing.T) {
	start := func(program string, args ...string) *os.Process {
		cmd := exec.Command(program, args...)
		startDaemon(t, program, cmd)
		return cmd.Process
	}
	certificate, key, admin := hubPath("api.crt"), hubPath("api.key"), "--kubeconfig="+hubPath("admin.conf")
	start("etcd", "--data-dir=/run/etcd", "--logger=zap", "--log-level=warn")
	c.apiServer = start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+hubIP,
		"--tls-cert-file="+certificate, "--tls-private-key-file="+key, "--token-auth-file="+hubPath("tokens.csv"),
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", // and no privileged pods
		"--service-cluster-ip-range="+serviceRange, "--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+key, "--service-account-signing-key-file="+key)
	await(t, "the API server is ready", succeeds("kubectl", "get", "--raw=/readyz"))
	start("kube-controller-manager", admin, "--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir=/var/lib/flex",
		"--root-ca-file="+certificate, "--service-account-private-key-file="+key, "--node-monitor-grace-period="+nodeGrace, "--node-monitor-period=2s")
	start("kube-scheduler", admin, "--leader-elect=false", "--secure-port=0")
	start("coredns", "-conf", hubPath("Corefile"))
}

func (c *cluster) awaitNodes(t *testing.T) {
	t.Helper()
	for _, n := range c.nodes {
		await(t, n.name+" is ready", succeeds("kubectl", "wait", "--for=condition=Ready", "node/"+n.name))
	}
}

// routeServicesThrough stands in for a load balancer, since the hub has no kube-proxy.
func (c *cluster) routeServicesThrough(t *testing.T, n *node) {
	shell(t, "ip route replace %s via %s", serviceRange, n.ip)
}

func (c *cluster) otherThan(n *node) *node {
	if n == c.nodes[0] {
		return c.nodes[1]
	}
	return c.nodes[0]
}
