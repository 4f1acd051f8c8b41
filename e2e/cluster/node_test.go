//go:build linux && cluster

package cluster

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/testkit"
)

// Nothing is masqueraded, so the hub sees which pod a connection comes from.
const podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
	"hairpinMode": true, "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "ranges": [[{"subnet": %q}]]}}]}`

var firstOfContainer = regexp.MustCompile(`(?m)^NSpid:.*\t1$`)

type node struct {
	name, ip string
	// pods is the range of its pods' addresses.
	pods string
	// These change at each boot.
	init    *os.Process
	cgroups cgroups
}

// boot starts a node, with whatever its disk held before.
func (c *cluster) boot(t *testing.T, n *node) {
	n.cgroups = testkit.Must(makeCgroups(n.name))(t)
	first := bootCommand(n.name, hubPath(""), n.cgroups, "sleep", "infinity")
	startDaemon(t, n.name+"-boot", first)
	n.init = first.Process
	await(t, n.name+" has booted", func() error {
		_, err := os.Stat(n.path("/run/booted-" + n.name))
		return err
	})

	// The link of an earlier boot may outlast its namespace for a moment.
	shell(t, `ip link del %s || true; ip link add %[1]s type veth peer name eth0 netns %d; ip link set %[1]s master br0 up
		ip neigh flush dev br0; ip route replace %[3]s via %[4]s`, n.name, n.init.Pid, n.pods, n.ip)
	other := c.otherThan(n)
	// Services need a route only so that packets reach kube-proxy's rules.
	n.run(t, "sh", "-ec", fmt.Sprintf(`ip addr add %s/24 dev eth0; ip link set eth0 up
		ip route add %s dev eth0; ip route add %s via %s; ip route add %s via %s
		echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables`,
		n.ip, serviceRange, other.pods, other.ip, publicIP, hubIP))

	testkit.WriteTree(t, n.path("/var/lib"), map[string]string{"cni-config/10-pods.conflist": fmt.Sprintf(podNetwork, n.pods)})
	n.start(t, "containerd", "--config="+testdata(t, "containerd.toml"))
	await(t, "containerd answers", func() error {
		_, err := output(n.command("ctr", "version"))
		return err
	})
	n.importImage(t, hubPath("pause.tar"))

	var files syscall.Rlimit // root may be unable to raise it
	testkit.Check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	n.start(t, "kubelet", "--config="+testdata(t, "kubelet.yaml"), "--kubeconfig="+hubPath(n.name+".conf"),
		"--node-ip="+n.ip, "--cluster-dns="+hubIP, fmt.Sprint("--max-open-files=", files.Max))
	// The zeros leave the kernel's sysctls alone.
	n.start(t, "kube-proxy", "--kubeconfig="+hubPath("admin.conf"), "--proxy-mode=iptables", "--cluster-cidr="+podRange, "--oom-score-adj=0",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
}

// path is how the hub reaches one of the node's files.
func (n *node) path(name string) string { return fmt.Sprintf("/proc/%d/root%s", n.init.Pid, name) }

func (n *node) command(args ...string) *exec.Cmd {
	return n.cgroups.command(append([]string{"nsenter", "--all", "--target", strconv.Itoa(n.init.Pid)}, args...)...)
}

func (n *node) run(t *testing.T, args ...string) {
	t.Helper()
	testkit.Must(output(n.command(args...)))(t)
}

func (n *node) start(t *testing.T, args ...string) {
	startDaemon(t, n.name+"-"+args[0], n.command(args...))
}

func (n *node) importImage(t *testing.T, file string) {
	n.run(t, "ctr", "--namespace=k8s.io", "images", "import", file)
}

func (n *node) disconnect(t *testing.T) { shell(t, "ip link set %s down", n.name) }
func (n *node) reconnect(t *testing.T)  { shell(t, "ip link set %s up", n.name) }

// cutPower disconnects it first, or its kernel would tell every peer that their connections have ended.
func (n *node) cutPower(t *testing.T) {
	n.disconnect(t)
	testkit.Check(t, n.init.Kill())
	testkit.Check(t, n.cgroups.remove())
}

// guestProcesses lists what is in the cgroups that workers make for guests.
func (n *node) guestProcesses() []string { return n.processes("sandpit-") }

// crashWorker kills the worker's process, and not the supervisor that started it.
func (n *node) crashWorker(t *testing.T) {
	for _, pid := range n.processes("") {
		line, _ := os.ReadFile("/proc/" + pid + "/cmdline") // it may just have ended
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		if bytes.Contains(line, []byte("--role=run")) && !firstOfContainer.Match(status) {
			shell(t, "kill -KILL %s", pid)
			return
		}
	}
	t.Fatalf("%s has no worker", n.name)
}

// processes lists what is in the cgroups whose names start with prefix.
func (n *node) processes(prefix string) (pids []string) {
	for _, dir := range n.cgroups.all() {
		if strings.HasPrefix(dir, "/sys/fs/cgroup/pids/") && strings.HasPrefix(filepath.Base(dir), prefix) {
			list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // it may just have been removed
			pids = append(pids, strings.Fields(string(list))...)
		}
	}
	return pids
}

// writePauseImage makes the image that holds each pod's namespaces, from a static busybox.
func writePauseImage(t *testing.T) {
	busybox := testkit.Must(os.ReadFile(testkit.Must(exec.LookPath("busybox"))(t)))(t)
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	testkit.Check(t, files.WriteHeader(&tar.Header{Name: "busybox", Mode: 0o755, Size: int64(len(busybox))}))
	testkit.Must(files.Write(busybox))(t)
	testkit.Check(t, files.Close())
	image := testkit.Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/busybox", "sleep", "2147483647"}},
	}))(t)
	image = testkit.Must(mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)))(t)
	testkit.Check(t, tarball.WriteToFile(hubPath("pause.tar"), testkit.Must(name.NewTag("localhost/pause:test"))(t), image))
}
