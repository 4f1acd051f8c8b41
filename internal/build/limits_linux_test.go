package build_test

import (
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestStepsAreLimited(t *testing.T) {
	p := newProject(t)
	tree, err := cgroup.Open()
	if err != nil {
		testkit.Skip(t, "limits need cgroups: "+err.Error())
	}
	group, err := tree.New(filepath.Join(t.TempDir(), "cgroup"), cgroup.Limits{MemoryBytes: 400 << 20, CPUs: 2, Tasks: 1000})
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, group.Remove()) })
	p.request.Group, p.request.Size.DiskGiB = group, 1
	testkit.GoBuild(t, testkit.Module+"/internal/testkit/hog", p.path("hog"))
	step := func(resource, units string) string {
		return "FROM scratch\nCOPY hog /hog\nCMD [\"/hog\"]\nRUN [\"/hog\", \"" + resource + "\", \"" + units + "\"]\n"
	}

	p.fail(step("disk", "4000"), "stopped after writing more than 1024 MiB")
	p.fail(step("memory", "2000"), "RUN")
	if !group.RanOutOfMemory() {
		t.Error("the step failed, but not for lack of memory")
	}
	p.build(step("memory", "100"))
}
