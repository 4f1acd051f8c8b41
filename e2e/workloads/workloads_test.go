//go:build linux

// Package workloads runs real programs in a guest and under Docker, and compares what they print.
//
// Each NAME.sh in testdata/scripts is a workload, and testdata/scripts/run says how to write one.
// The scripts check their own results, so one that goes wrong in both places fails too.
package workloads

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

// A workload has three rounds. The guest is suspended after the first, and forked after the second.
const rounds = 3

const service = `service: workloads
provider: { name: aws }
sandboxes:
  app: { artifact: ./app, setuid: true, egress: none }
`

var runtime = flag.String("runtime", "gvisor", "what runs the guests: gvisor, or vm, which is slow without KVM")

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

func TestWorkloads(t *testing.T) {
	dev := testrun.NewCLI(t)
	if *runtime == "vm" {
		dev.Env = []string{testrun.NeedVM(t)}
	}
	docker := newReference(t)
	mirror := bases.NewRegistry(t)
	mirror.Add("library/workloads:latest", nil, bases.Workloads.Layer(t))
	testkit.WriteTree(t, dev.Dir, map[string]string{"serverless.yml": service})
	testkit.Check(t, os.CopyFS(filepath.Join(dev.Dir, "app"), os.DirFS("testdata")))
	dev.Env = append(dev.Env, "DOCKER_HOST="+testkit.Docker(t)) // dev asks an engine for bases
	dev.Start("dev", "--runtime", *runtime, "--spares", "0", "--registry-mirror", mirror.Address)

	scripts := testkit.Must(filepath.Glob("testdata/scripts/*.sh"))(t)
	if len(scripts) == 0 {
		t.Fatal("there is no workload")
	}
	for _, script := range scripts {
		workload := strings.TrimSuffix(filepath.Base(script), ".sh")
		t.Run(workload, func(t *testing.T) {
			cli := dev
			cli.T = t
			compare(cli, docker, workload)
		})
	}
}

func compare(cli testrun.CLI, docker *reference, workload string) {
	t := cli.T
	underDocker := inBackground(func() ([]string, error) { return docker.run(workload) })
	t.Cleanup(func() { _, _ = underDocker() }) // its container must be gone
	check := func(id string, round int, when string) {
		t.Helper()
		got := cli.Run("exec", id, "--", "/scripts/run", workload, strconv.Itoa(round))
		want := testkit.Must(underDocker())(t)[round]
		if got != want {
			t.Errorf("%s, the guest printed:\n%s\nand Docker:\n%s", when, got, want)
		}
		if !strings.HasSuffix(got, fmt.Sprintf("\nround %d is done\n", round)) {
			t.Errorf("%s, the script showed nothing or ended early:\n%s", when, got)
		}
	}

	parent := cli.ID("run", "--sandbox", "app")
	t.Cleanup(func() { cli.Run("terminate", parent) })
	check(parent, 0, "after the launch")

	cli.Run("suspend", parent)
	cli.AwaitGuests(0)
	cli.Run("resume", parent)
	check(parent, 1, "after a resume")

	child := cli.ID("fork", parent)
	t.Cleanup(func() { cli.Run("terminate", child) })
	check(parent, 2, "in the parent of a fork")
	check(child, 2, "in the child of a fork")
}

// inBackground starts work, and returns a function that waits for its result.
func inBackground[T any](work func() (T, error)) func() (T, error) {
	result := sync.OnceValues(work)
	go func() { _, _ = result() }()
	return result
}
