//go:build linux

package fleet_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

func TestNothingOutlastsAFleetWhoseWorkerWasKilled(t *testing.T) {
	var dir string
	var guests []int
	var groups []string
	t.Run("fleet", func(t *testing.T) {
		project, ctx := testrun.NewProject(t, testkit.Module+"/e2e/serve/testdata/app", "service: shop\nprovider: { name: aws }\nsandboxes:\n  app: { artifact: ./app }\n")
		f := fleet.New(t)
		gateway, worker := f.NewGateway(), f.NewWorker("--spares", "0")
		testkit.Check(t, fleet.Start(ctx, gateway, worker))
		cli := testrun.CLI{T: t, Project: f.Caller(project, testkit.Must(f.NewKey(ctx, "admin"))(t)), Endpoint: gateway.URL()}
		cli.Run("deploy")
		cli.Run("run", "--sandbox", "app")
		worker.Kill()
		if dir, guests = f.Dir, worker.Guests(); len(guests) == 0 {
			t.Fatal("the guest did not outlive its worker")
		}
		for _, pid := range guests {
			table, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
			for _, match := range regexp.MustCompile(`(?m)^\d+:(\w*):(.*/sandpit-\w+)$`).FindAllStringSubmatch(string(table), -1) {
				groups = append(groups, "/sys/fs/cgroup/"+match[1]+match[2])
			}
		}
	})
	for _, path := range append(groups, dir) {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
	for _, pid := range guests {
		if line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); strings.Contains(string(line), dir) {
			t.Errorf("the process %d is left", pid)
		}
	}
}
