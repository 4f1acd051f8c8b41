//go:build linux

package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/cli/diskusage"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// appBytes is less than the test's app takes, and more than BuildKit's empty databases do.
const appBytes = 2 << 20

func (p *project) sizes() map[string]int64 {
	p.t.Helper()
	stdout, _ := p.sandpit(0, "disk", "--json")
	var usage diskusage.Usage
	testkit.Check(p.t, json.Unmarshal([]byte(stdout), &usage))
	sizes := map[string]int64{}
	for _, part := range usage.Parts {
		sizes[part.Name] = part.Bytes
	}
	return sizes
}

func (p *project) wantSnapshots(n int) {
	p.t.Helper()
	if stored := snapshot.CacheUsage(state.Home(p.Home)); len(stored) != n {
		p.t.Fatalf("the snapshots are %+v, want %d", stored, n)
	}
}

func TestTheCachesKeepToTheirBudgets(t *testing.T) {
	p := newProject(t, testkit.Programs(t))
	p.invoke("one")
	before := p.sizes()
	if before["snapshots"] < appBytes || before["builder"] < appBytes {
		t.Fatalf("the sizes are %v, and both caches should hold the app", before)
	}

	p.Env = append(p.Env, fmt.Sprintf("SANDPIT_SNAPSHOT_BUDGET=%dKiB", before["snapshots"]*3/2>>10), "SANDPIT_BUILD_CACHE_BUDGET=1KiB")
	p.invoke("two")
	p.wantSnapshots(1)
	testkit.Contains(t, p.invoke("two"), "Reusing the snapshot")
	if after := p.sizes(); after["builder"] > appBytes {
		t.Errorf("the build cache went from %d to %d bytes", before["builder"], after["builder"])
	}
}

func TestFreeSparesWhatIsInUseAndAServersData(t *testing.T) {
	p := newProject(t, testkit.Programs(t))
	testkit.WriteTree(t, p.Home, map[string]string{"serve/gvisor/versions/1/disk": "a server's"})
	p.invoke("one")
	dev, err := harness.StartDev(p.ctx, p.Command(p.ctx, "dev", "--port", "0", "--sandbox", "two", "--spares", "0"))
	testkit.Check(t, err)
	defer func() { testkit.Check(t, dev.Interrupt()) }()

	_, stderr := p.sandpit(0, "disk", "free")
	testkit.Contains(t, stderr, "removed: 1", "in use: 1")
	p.wantSnapshots(1)
	if sizes := p.sizes(); sizes["builder"] < appBytes {
		t.Errorf("the build cache has gone without --all: %v", sizes)
	}
	p.sandpit(0, "disk", "free", "--all")
	if sizes := p.sizes(); sizes["builder"] > appBytes || sizes["serve"] == 0 {
		t.Errorf("after --all the sizes are %v", sizes)
	}
	_, err = os.Stat(filepath.Join(p.Home, "serve/gvisor/versions/1/disk"))
	testkit.Check(t, err)
	p.invoke("two")
}
