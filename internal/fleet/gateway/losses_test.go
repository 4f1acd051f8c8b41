package gateway

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
)

const lostAfter = time.Hour

var errAPIDown = errors.New("the API server is down")

// fakeCluster takes tokens of the form NAMESPACE/ACCOUNT/POD.
type fakeCluster struct {
	// states has a pod's state by its name. For any other, the API server is down.
	states sync.Map
	calls  atomic.Int64
}

func (c *fakeCluster) Review(_ context.Context, token string) (kubernetes.Pod, error) {
	c.calls.Add(1)
	if parts := strings.Split(token, "/"); len(parts) == 3 {
		return kubernetes.Pod{Namespace: parts[0], Account: parts[1], Name: parts[2], UID: "uid-" + parts[2]}, nil
	} else if token == "unreviewable" {
		return kubernetes.Pod{}, errAPIDown
	}
	return kubernetes.Pod{}, kubernetes.ErrRejected
}

func (c *fakeCluster) State(_ context.Context, pod kubernetes.Pod) (kubernetes.State, error) {
	c.calls.Add(1)
	if state, known := c.states.Load(pod.Name); known {
		return state.(kubernetes.State), nil
	}
	return "", errAPIDown
}

func (r *rig) pod(name string) *simworker.Worker {
	return testkit.Must(r.tryJoin(simworker.Options{Token: "sandpit/worker/" + name}))(r.t)
}

// judgeAfter judges the workers as if none had been heard for some time, and the database had been steady for another.
func (r *rig) judgeAfter(silent, steady time.Duration) error {
	r.exec("UPDATE workers SET heard_at = now() - $1::interval", silent)
	r.hear()
	r.members.refreshing.Lock()
	before := r.members.view.Load()
	r.members.view.Store(&view{byID: before.byID, readAt: before.readAt, steadySince: before.readAt.Add(-steady)})
	r.members.refreshing.Unlock()
	return r.judgeWorkers(r.t.Context())
}

func TestWhenAPodIsGivenUp(t *testing.T) {
	const briefly, long = time.Minute, 2 * lostAfter
	for name, c := range map[string]struct {
		state          kubernetes.State
		silent, steady time.Duration
		lost           bool
	}{
		"gone":                                {kubernetes.Gone, briefly, long, true},
		"not ready, and silent for long":      {kubernetes.NotReady, long, long, true},
		"not ready, and silent briefly":       {kubernetes.NotReady, briefly, long, false},
		"silent during a database outage":     {kubernetes.NotReady, long, briefly, false},
		"ready, although silent for long":     {kubernetes.Ready, long, long, false},
		"silent while the API server is down": {"", long, long, false},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := &fakeCluster{}
			r := newRig(t, cluster)
			w, version := r.pod("a"), r.deploy()
			running, suspended := r.run(version, engine.Launch{}).ID, r.suspend(r.run(version, engine.Launch{}).ID).ID
			w.Close()
			_, _ = ask(t.Context(), r.members.view.Load().byID[w.ID], protocol.Ping, protocol.None{}) // or its last answer would still count
			if c.state != "" {
				cluster.states.Store("a", c.state)
			}
			if err := r.judgeAfter(c.silent, c.steady); (err != nil) != (c.state == "") {
				t.Fatalf("the judgement gave %v", err)
			}
			if c.lost {
				testkit.Contains(t, r.await(running, engine.Terminated).Status.Reason, rows.ReasonWorkerLost)
			} else if row := r.row(running); row.Status.State != engine.Running || row.Worker != w.ID {
				t.Errorf("its MicroVM is %+v", row.Status)
			}
			heir := r.pod("b")
			testkit.Check(t, testkit.Must(r.Get(suspended))(t).Resume())
			if row := r.await(suspended, engine.Running); row.Worker != heir.ID {
				t.Errorf("its suspended MicroVM resumed on %s", row.Worker)
			}
		})
	}
}

func TestAWorkerThatStillAnswersIsNotGivenUp(t *testing.T) {
	cluster := &fakeCluster{}
	r := newRig(t, cluster)
	w := r.pod("a")
	id := r.run(r.deploy(), engine.Launch{}).ID
	cluster.states.Store("a", kubernetes.Gone)
	testkit.Check(t, r.judgeAfter(2*lostAfter, 2*lostAfter))
	if err := w.Beat(t.Context()); err != nil || r.row(id).Status.State != engine.Running {
		t.Errorf("its heartbeat gave %v, and its MicroVM is %+v", err, r.row(id).Status)
	}
}

func TestOnlyAPodOfAWorkersAccountMayJoin(t *testing.T) {
	r := newRig(t, &fakeCluster{})
	for token, want := range map[string]string{
		"sandpit/default/a": "sandpit/default is not a --worker-account",
		"other/worker/a":    "other/worker is not a --worker-account",
		joinToken:           "not a live pod's",
		"unreviewable":      "could not be reviewed",
	} {
		_, err := r.tryJoin(simworker.Options{Token: token})
		if err == nil {
			t.Fatalf("%s has joined", token)
		}
		testkit.Contains(t, err.Error(), want)
	}
}

func TestOnlyABuildersAccountMayBuild(t *testing.T) {
	first := newRig(t, &fakeCluster{})
	options := first.options
	options.BuilderAccounts = []string{"sandpit/builder"}
	r := first.open(options)
	for account, allowed := range map[string]protocol.Role{"worker": protocol.RunOnly, "builder": protocol.BuildOnly} {
		for _, role := range []protocol.Role{protocol.RunOnly, protocol.BuildOnly, protocol.RunAndBuild} {
			if _, err := r.tryJoin(simworker.Options{Token: "sandpit/" + account + "/a", Role: role}); (err == nil) != (role == allowed) {
				t.Errorf("a %s that joins to %s got %v", account, role, err)
			}
		}
	}
}

func TestAWorkerThatOutlivesItsPodIsGivenUpAlthoughItIsHeard(t *testing.T) {
	cluster := &fakeCluster{}
	r := newRig(t, cluster)
	w := r.pod("a")
	id := r.run(r.deploy(), engine.Launch{}).ID
	cluster.states.Store("a", kubernetes.Gone)
	testkit.Check(t, r.checkPod(t.Context(), r.members.view.Load().byID[w.ID].info()))
	testkit.Contains(t, r.await(id, engine.Terminated).Status.Reason, rows.ReasonWorkerLost)
}

func TestAWorkerHasTimeToJoinAgainOnceKubernetesIsBack(t *testing.T) {
	cluster := &fakeCluster{}
	r := newRig(t, cluster)
	w := r.pod("a")
	id := r.run(r.deploy(), engine.Launch{}).ID
	w.Close()
	_, _ = ask(t.Context(), r.members.view.Load().byID[w.ID], protocol.Ping, protocol.None{}) // or its last answer would still count
	r.clusterFailedAt.Store(new(time.Now().Add(time.Hour)))                                   // so that it is recent however slow the test is
	cluster.states.Store("a", kubernetes.NotReady)
	testkit.Check(t, r.judgeAfter(2*lostAfter, 2*lostAfter))
	if row := r.row(id); row.Status.State != engine.Running {
		t.Errorf("its MicroVM is %+v", row.Status)
	}
}

func TestAMicroVMsLifeMakesNoCallToKubernetes(t *testing.T) {
	cluster := &fakeCluster{}
	r := newRig(t, cluster)
	r.pod("a")
	joined := cluster.calls.Load()
	id := r.suspend(r.run(r.deploy(), engine.Launch{}).ID).ID
	vm := testkit.Must(r.Get(id))(t)
	testkit.Check(t, vm.Resume())
	r.await(id, engine.Running)
	testkit.Check(t, vm.Terminate())
	r.await(id, engine.Terminated)
	if calls := cluster.calls.Load(); joined != 1 || calls != joined {
		t.Errorf("the join made %d calls, and the rest %d", joined, calls-joined)
	}
}
