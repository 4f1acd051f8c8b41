//go:build linux && cluster

package cluster

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// Each phase starts with a whole fleet, and leaves one.
func TestChart(t *testing.T) {
	makeBridge(t)
	f := newFleet(t)
	for _, phase := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"cluster", func(t *testing.T) { f.cluster = startCluster(t) }},
		{"install", f.install},
		{"first invoke", f.firstInvoke},
		{"commands, forks and saves", f.copies},
		{"guests cannot reach the cluster", f.isolation},
		{"launches need no API server", f.withoutAPIServer},
		{"guests outlive a crash of their worker", f.crash},
		{"drain", f.drain},
		{"upgrade", f.upgrade},
		{"partition", f.partition},
		{"a partitioned pod is deleted", f.deletion},
		{"power cut", f.powerCut},
	} {
		if !t.Run(phase.name, phase.run) {
			f.showState(t)
			return
		}
	}
}

func (f *fleet) install(t *testing.T) {
	for _, n := range f.nodes {
		n.importImage(t, os.Getenv(imageFileVariable))
	}
	// The API server also checks what this cluster has nothing to act on, such as an Ingress and autoscalers.
	shell(t, "helm template other %s --values=%[1]s/../testdata/most.yaml | kubectl create --dry-run=server --validate=strict --filename=-", chart)
	f.helm(t, "install")
}

func (f *fleet) firstInvoke(t *testing.T) {
	f.connect(t)
	run(t, "cp", testkit.Must(exec.LookPath("busybox"))(t), filepath.Join(f.developer.Dir, "app"))
	testkit.WriteTree(t, f.developer.Dir, map[string]string{"app/Dockerfile": dockerfile})
	f.sandpit(t, "deploy")
	testkit.Contains(t, f.sandpit(t, "invoke", "--path=/state"), `"AWS_LAMBDA_MICROVM_IMAGE_NAME":"shop-app-dev"`)
}

// None of these may need a privilege that only builders have.
func (f *fleet) copies(t *testing.T) {
	g := f.launch(t)
	testkit.Contains(t, f.sandpit(t, "exec", g.ID, "--", "/busybox", "cat", "/built"), "by a RUN step")
	fork := testkit.Must(g.Fork(limited(t, patience), client.Fork{}))(t)[0]
	saved := testkit.Must(g.Save(limited(t, patience), "saved"))(t)
	restored := testkit.Must(f.client.Launch(limited(t, patience), client.Launch{Image: saved.ARN}))(t)
	for _, vm := range []*client.MicroVM{fork, restored, g.MicroVM} {
		(&guest{MicroVM: vm, requests: g.requests, mark: g.mark}).checkState(t)
		testkit.Check(t, vm.Close())
	}
}

// This cluster enforces no NetworkPolicy, so each refusal is the worker's own.
func (f *fleet) isolation(t *testing.T) {
	g := f.launch(t)
	f.nodeOf(t, g) // its network works
	refused := func(target, want string) {
		if response, reply := g.call(t, http.MethodGet, fetchPath(target), ""); response.StatusCode != http.StatusBadGateway || !strings.Contains(reply, want) {
			t.Errorf("%s: got %s %q, want %q", target, response.Status, reply, want)
		}
	}
	targets := []string{"http://" + serviceIP(t) + ":443/", "http://" + apiServiceIP + ":443/", "http://" + hubIP + ":6443/"}
	for _, ip := range slices.Concat(pods(t, "gateway", "status.podIP"), pods(t, "worker", "status.podIP")) {
		targets = append(targets, "http://"+ip+":9103/livez")
	}
	for _, target := range targets {
		testkit.Must(http.Get(target))(t).Body.Close() // something is there
		refused(target, "connection refused")
	}
	// The worker's own resolver would complete the short ones.
	for _, host := range []string{apiHost, "sandpit.default.svc", "sandpit.default", "sandpit", "kubernetes.default.svc.cluster.local."} {
		refused("http://"+host+":443/", "lookup "+host)
	}
}

func (f *fleet) withoutAPIServer(t *testing.T) {
	testkit.Check(t, f.apiServer.Signal(syscall.SIGSTOP))
	defer func() {
		testkit.Check(t, f.apiServer.Signal(syscall.SIGCONT))
		f.awaitPods(t)
	}()
	g := f.launch(t)
	g.suspend(t)
	g.resume(t)
}

func (f *fleet) crash(t *testing.T) {
	g := f.launch(t)
	f.nodeOf(t, g).crashWorker(t)
	await(t, "the guest answers again", func() error {
		_, err := harness.Get(limited(t, callTimeout), g.MicroVM, markPath)
		return err
	})
	g.checkState(t)
	f.awaitPods(t)
}

func (f *fleet) drain(t *testing.T) {
	running, suspended, n := f.launchTwoOnOneNode(t)
	suspended.suspend(t)
	run(t, "kubectl", "drain", n.name, "--delete-emptydir-data", "--timeout="+patience.String())
	if left := n.guestProcesses(); len(left) > 0 {
		t.Errorf("the drained node still has guests: %s", left)
	}
	running.awaitRunning(t)
	suspended.resume(t)
	for _, g := range []*guest{running, suspended, f.launch(t)} {
		if f.nodeOf(t, g) == n {
			t.Errorf("%s is on the drained node", g.ID)
		}
	}
	run(t, "kubectl", "uncordon", n.name)
	f.awaitPods(t)
}

func (f *fleet) upgrade(t *testing.T) {
	identities := func() []string {
		return slices.Concat(pods(t, "gateway", "metadata.uid"), pods(t, "worker", "metadata.uid"), pods(t, "builder", "metadata.uid"))
	}
	secrets := func() string {
		return run(t, "kubectl", "get", "secret", "sandpit-fleet-ca", "sandpit-tls", "--output=jsonpath={.items[*].data}")
	}
	running, suspended := f.launch(t), f.launch(t)
	suspended.suspend(t)
	oldPods, oldSecrets := identities(), secrets()

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var caller errgroup.Group
	caller.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if _, err := running.State(t.Context()); err != nil {
				return fmt.Errorf("a call failed during the upgrade: %w", err)
			}
		}
		return nil
	})
	f.helm(t, "upgrade", "logFormat=text") // which every pod has
	stop()
	testkit.Check(t, caller.Wait())

	for _, uid := range identities() {
		if slices.Contains(oldPods, uid) {
			t.Errorf("the pod %s was not replaced", uid)
		}
	}
	if secrets() != oldSecrets {
		t.Error("the upgrade replaced the CA or the certificate")
	}
	running.awaitRunning(t)
	suspended.resume(t)
	f.launch(t)
}

// lose takes a node away from under a running and a suspended MicroVM, and checks what becomes of them.
func (f *fleet) lose(t *testing.T, cut func(*node, *testing.T)) (running, resumed *guest, lost *node) {
	running, resumed, lost = f.launchTwoOnOneNode(t)
	resumed.suspend(t)
	other := f.otherThan(lost)
	f.routeServicesThrough(t, other)
	cut(lost, t)
	await(t, "the Service leads only to the other node", func() error {
		const ready = `--output=jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].nodeName}`
		if nodes := run(t, "kubectl", "get", "endpointslices", "--selector=kubernetes.io/service-name=sandpit", ready); nodes != other.name {
			return fmt.Errorf("it leads to %q", nodes)
		}
		return nil
	})
	await(t, "the API answers", func() error { return f.reconnect(t, running, resumed) })
	running.awaitLoss(t)
	resumed.resume(t)
	if f.nodeOf(t, resumed) == lost || f.nodeOf(t, f.launch(t)) == lost {
		t.Error("a MicroVM runs on the lost node")
	}
	return running, resumed, lost
}

// checkReturn checks that a node's return brings nothing back, and that it takes MicroVMs again.
func (f *fleet) checkReturn(t *testing.T, ended, resumed *guest, returned *node) {
	f.awaitNodes(t)
	f.awaitPods(t)
	ended.awaitLoss(t)
	resumed.checkState(t)
	await(t, "a launch goes to "+returned.name, func() error {
		if n := f.nodeOf(t, f.launch(t)); n != returned {
			return fmt.Errorf("the last went to %s", n.name)
		}
		return nil
	})
}

func (f *fleet) partition(t *testing.T) { f.loseAndHeal(t, (*node).disconnect) }

// Kubernetes then knows nothing of the pod, although it runs on.
func (f *fleet) deletion(t *testing.T) {
	f.loseAndHeal(t, func(n *node, t *testing.T) {
		n.disconnect(t)
		run(t, "kubectl", "delete", "pods", "--force", "--selector=app.kubernetes.io/component=worker", "--field-selector=spec.nodeName="+n.name)
	})
}

func (f *fleet) loseAndHeal(t *testing.T, cut func(*node, *testing.T)) {
	ended, resumed, n := f.lose(t, cut)
	orphans := n.guestProcesses()
	if len(orphans) == 0 {
		t.Fatal("the guest had no process even before its worker could learn that it had ended")
	}
	n.reconnect(t)
	await(t, "the guests have been killed", func() error {
		if left := n.guestProcesses(); len(left) > 0 {
			return fmt.Errorf("%s are left of %s", left, orphans)
		}
		return nil
	})
	f.checkReturn(t, ended, resumed, n)
}

func (f *fleet) powerCut(t *testing.T) {
	ended, resumed, n := f.lose(t, (*node).cutPower)
	f.boot(t, n)
	f.checkReturn(t, ended, resumed, n)
}
