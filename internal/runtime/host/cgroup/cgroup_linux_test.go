package cgroup

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/sandpit/sandpit/internal/testkit"
)

const roleVariable = "SANDPIT_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "report":
		os.Stdout.WriteString(read("/proc/self", "cgroup"))
	case "allocate":
		held := make([]byte, 256<<20)
		for i := 0; i < len(held); i += 4096 {
			held[i] = 1
		}
	default:
		os.Exit(m.Run())
	}
}

func newGroup(t *testing.T, limits Limits) (g *Group, record string) {
	t.Helper()
	tree, err := Open()
	if err != nil {
		testkit.Skip(t, "limits need cgroups: "+err.Error())
	}
	t.Log(tree)
	record = filepath.Join(t.TempDir(), "cgroup")
	g, err = tree.New(record, limits)
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, g.Remove()) })
	return g, record
}

func runIn(g *Group, role string) (string, error) {
	var out strings.Builder
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stdout, cmd.SysProcAttr = []string{roleVariable + "=" + role}, &out, &syscall.SysProcAttr{}
	err := g.Start(cmd.SysProcAttr, cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	return out.String(), err
}

func TestOnlyTheChildJoins(t *testing.T) {
	g, record := newGroup(t, Limits{MemoryBytes: 1 << 30, CPUs: 1, Tasks: 100})
	name := filepath.Base(g.Dirs[memory])
	for range 20 { // so that one starts on the first thread
		table, err := runIn(g, "report")
		testkit.Check(t, err)
		if want := map[bool]int{true: 1, false: 3}[g.V2]; strings.Count(table, name) != want {
			t.Fatalf("the child is not in %s:\n%s", name, table)
		}
	}
	if table := read("/proc/self", "cgroup"); strings.Contains(table, name) {
		t.Errorf("the parent has joined too:\n%s", table)
	}
	testkit.Check(t, Load(record).Remove())
	for _, dir := range g.Dirs {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is still there: %v", dir, err)
		}
	}
}

func TestMemoryIsLimited(t *testing.T) {
	for limit, fits := range map[int64]bool{1 << 30: true, 64 << 20: false} {
		g, _ := newGroup(t, Limits{MemoryBytes: limit, CPUs: 1, Tasks: 100})
		if _, err := runIn(g, "allocate"); (err == nil) != fits || g.RanOutOfMemory() == fits {
			t.Errorf("256 MiB under a limit of %d: %v, out of memory %t", limit, err, g.RanOutOfMemory())
		}
	}
}

func TestTasksAreLimited(t *testing.T) {
	g, _ := newGroup(t, Limits{MemoryBytes: 1 << 30, CPUs: 1, Tasks: 2})
	if _, err := runIn(g, "report"); err == nil || !g.RanOutOfTasks() {
		t.Errorf("a Go program ran on two threads: %v", err)
	}
}

func TestLocate(t *testing.T) {
	got := locate("4:memory:/docker/abc/inner\n3:cpu,cpuacct:/\n2:pids:/elsewhere\n0::/user.slice/a.scope\n", []*mountinfo.Info{
		{FSType: "cgroup", VFSOptions: "rw,memory", Root: "/docker/abc", Mountpoint: "/c/memory"},
		{FSType: "cgroup", VFSOptions: "rw,cpu,cpuacct", Root: "/", Mountpoint: "/c/cpu"},
		{FSType: "cgroup", VFSOptions: "rw,pids", Root: "/docker/abc", Mountpoint: "/c/pids"},
		{FSType: "cgroup2", VFSOptions: "rw", Root: "/", Mountpoint: "/c/unified"},
	})
	want := map[string]string{memory: "/c/memory/inner", cpu: "/c/cpu", "cpuacct": "/c/cpu", unified: "/c/unified/user.slice/a.scope"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// A pod has a cgroup namespace of its own under version 2, and the node's mount.
func TestLocateFromAboveTheNamespace(t *testing.T) {
	node := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"pods/another/main/cgroup.procs": "0\n", "pods/ours/main/cgroup.procs": "1\n" + strconv.Itoa(os.Getpid()) + "\n",
	})
	for root, want := range map[string]string{"/../..": filepath.Join(node, "pods/ours/main"), "/..": "", "/../beside": ""} {
		if got := locate("0::/main\n", []*mountinfo.Info{{FSType: "cgroup2", Root: root, Mountpoint: node}})[unified]; got != want {
			t.Errorf("with the root %s, got %q, want %q", root, got, want)
		}
	}
}

func TestMemoryHeedsTheTightestGroup(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"inner/memory.max": "max",
		"memory.max":       "10000", "memory.current": "9000", "memory.stat": "anon 6000\ninactive_file 2000\nactive_file 1000\n",
	})
	if total, available := (Memory{true, []string{filepath.Join(dir, "inner"), dir}}).Measure(); total != 10000 || available != 4000 {
		t.Errorf("%d of %d bytes are available", available, total)
	}
}
