package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/http/httpproxy"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

const podResolvConf = "nameserver 127.0.0.1\nsearch default.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"

// inPod runs a test again in a process that has a pod's resolv.conf. It reports whether this is that process.
func inPod(t *testing.T) bool {
	const variable = "SANDPIT_TEST_RESOLV_CONF"
	if path := os.Getenv(variable); path != "" {
		testkit.Check(t, syscall.Mount(path, "/etc/resolv.conf", "", syscall.MS_BIND, ""))
		return true
	}
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"resolv.conf": podResolvConf})
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+filepath.Join(dir, "resolv.conf"))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState == nil {
		t.Skipf("this machine allows no user namespace: %v", err)
	} else if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

// serveClusterNames becomes this process's resolver, and returns what gives the names that it has been asked for since the last call.
func serveClusterNames(t *testing.T) (asked func() []string) {
	var zone []dns.RR
	for _, line := range []string{
		"postgres.default.svc.cluster.local. A 127.0.0.2", "kubernetes.default.svc.cluster.local. A 127.0.0.2",
		"api.dev.svc.cluster.local. A 203.0.113.200", "pointed.example.com. A 127.0.0.2", "outside.example.com. A 127.0.0.1",
		"public.example.com. A 203.0.113.7", "pod.example.com. A 203.0.113.200",
		"dual.example.com. A 203.0.113.7", "dual.example.com. AAAA 2001:db8:7::1",
		"chased.example.com. SRV 0 0 5432 postgres.default.svc.cluster.local.",
	} {
		zone = append(zone, testkit.Must(dns.NewRR(line))(t))
	}
	var mu sync.Mutex
	var names []string
	socket := testkit.Must(net.ListenPacket("udp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { socket.Close() })
	server := &dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		q, reply := query.Question[0], new(dns.Msg).SetReply(query)
		mu.Lock()
		names = append(names, q.Name)
		mu.Unlock()
		reply.RecursionAvailable = true
		reply.Answer = slices.DeleteFunc(slices.Clone(zone), func(r dns.RR) bool { return r.Header().Name != q.Name || r.Header().Rrtype != q.Qtype })
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		taken := names
		names = nil
		return taken
	}
}

func wantNoClusterName(t *testing.T, asked []string) {
	t.Helper()
	if i := slices.IndexFunc(asked, func(name string) bool {
		return strings.HasSuffix(name, "cluster.local.") || strings.HasSuffix(name, "arpa.")
	}); i >= 0 {
		t.Errorf("the cluster's server was asked for %s", asked[i])
	}
}

func TestAGuestLearnsNothingOfAClustersNames(t *testing.T) {
	if !inPod(t) {
		return
	}
	asked := serveClusterNames(t)
	ask := func(policy Policy, name string, kind uint16) (answers int, reported error) {
		n := &names{access: Access{Policy: policy}, aliases: newAliases(rules.Rules{}), report: func(err error) { reported = err }}
		var reply dns.Msg
		testkit.Check(t, reply.Unpack(n.answer(t.Context(), testkit.Must(new(dns.Msg).SetQuestion(name, kind).Pack())(t), true)))
		return len(reply.Answer), reported
	}
	if answers, _ := ask(Policy{}, "postgres.", dns.TypeA); answers != 1 {
		t.Fatal("the search list is not in effect")
	}
	asked()
	for _, c := range []struct {
		name   string
		kind   uint16
		reason string
	}{
		{"postgres.", dns.TypeA, ""},
		{"kubernetes.default.", dns.TypeA, ""},
		{"kubernetes.default.svc.", dns.TypeCNAME, ""},
		{"Postgres.default.svc.Cluster.local.", dns.TypeA, reasonClusterName},
		{"any.any.svc.cluster.local.", dns.TypeSRV, reasonClusterName},
		{"dns-version.cluster.local.", dns.TypeTXT, reasonClusterName},
		{"1.0.96.10.in-addr.arpa.", dns.TypePTR, reasonClusterName},
		{"1.0.96.10.in-addr.arpa.", dns.TypeCNAME, reasonClusterName},
		{"pointed.example.com.", dns.TypeA, reasonClusterAddr},
		{"chased.example.com.", dns.TypeSRV, reasonClusterAddr},
	} {
		if answers, reported := ask(inCluster, c.name, c.kind); answers > 0 || !strings.HasSuffix(fmt.Sprint(reported), c.reason) {
			t.Errorf("%s got %d answers, and %v was reported", c.name, answers, reported)
		}
	}
	for _, name := range []string{"public.example.com.", HostName + ".", "localhost."} {
		if answers, reported := ask(inCluster, name, dns.TypeA); answers == 0 {
			t.Errorf("%s got no answer, and %v was reported", name, reported)
		}
	}
	wantNoClusterName(t, asked())
}

// listenAt counts the connections to a web server, and returns its port.
func listenAt(t *testing.T, host string, connections *atomic.Int32) string {
	server := &httptest.Server{Listener: testkit.Must(net.Listen("tcp", host+":0"))(t), Config: &http.Server{Handler: http.NotFoundHandler()}}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	return PortOf(testkit.Must(url.Parse(server.URL))(t))
}

func get(transport http.RoundTripper, address string) error {
	response, err := (&http.Client{Transport: transport}).Get(address)
	if err == nil {
		response.Body.Close()
	}
	return err
}

func TestNoRequestOrPullReachesACluster(t *testing.T) {
	if !inPod(t) {
		return
	}
	asked := serveClusterNames(t)
	var inside, outside atomic.Int32
	insidePort, outsidePort := listenAt(t, "127.0.0.2", &inside), listenAt(t, "127.0.0.1", &outside)
	grant := allowing("127.0.0.0/8", "*.cluster.local", "*.example.com", "postgres", "kubernetes.default")
	grant.Rules.Secrets = []rules.Secret{{Host: "pointed.example.com", Header: "Authorization", Value: "made-up"}}
	noProxy := func(*http.Request) (*url.URL, error) { return nil, nil }
	for _, transport := range []http.RoundTripper{
		Access{inCluster, grant}.Transport(&http.Transport{}),
		Pulls{inCluster, []string{"postgres.default.svc.cluster.local:" + insidePort}}.Guard(&http.Transport{Proxy: noProxy}),
	} {
		testkit.Check(t, get(transport, "http://outside.example.com:"+outsidePort))
		for host, want := range map[string]string{
			"http://127.0.0.2": reasonClusterAddr, "http://pointed.example.com": reasonClusterAddr, "https://pointed.example.com": reasonClusterAddr,
			"http://postgres.default.svc.cluster.local": reasonClusterName, "http://postgres": "no such host", "http://kubernetes.default": "no such host",
		} {
			if err := get(transport, host+":"+insidePort); !strings.HasSuffix(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %q", host, err, want)
			}
		}
	}
	if inside.Load() != 0 || outside.Load() != 2 {
		t.Errorf("%d connections reached the cluster, and %d the server outside it", inside.Load(), outside.Load())
	}
	wantNoClusterName(t, asked())
}

func TestAProxyIsNotAskedForACluster(t *testing.T) {
	if !inPod(t) {
		return
	}
	asked := serveClusterNames(t)
	policy := inCluster
	policy.Proxy = newProxy(httpproxy.Config{HTTPSProxy: "127.0.0.1:1"})
	check := func(want bool, hosts ...string) {
		for _, host := range hosts {
			proxied, _ := Access{Policy: policy}.isProxied(t.Context(), host, 443)
			err := Pulls{Policy: policy}.checkProxied(t.Context(), host, "443")
			if refused := errors.As(err, new(*PullRefusal)); proxied != want || refused == want {
				t.Errorf("%s: a guest's connection is proxied: %t, and a pull gets %v", host, proxied, err)
			}
		}
	}
	check(false, "203.0.113.200", "postgres", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")
	wantNoClusterName(t, asked())
	check(false, "pod.example.com", "dual.example.com", "api.dev")
	check(true, "203.0.113.7", "public.example.com", "unresolved.example.com")
}
