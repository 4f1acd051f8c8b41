//go:build linux

package terminals

import (
	"bytes"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r rig) testAsOnLinux(t *testing.T) {
	vm := r.launch(t)
	for _, group := range []string{"editing", "reading", "flow", "settings", "closing", "jobs", "random", "chaos"} {
		t.Run(group, func(t *testing.T) {
			var output bytes.Buffer
			testkit.Must(vm.Exec(r.ctx, client.Command{Args: []string{"/scenarios", group}, Stdout: &output, Stderr: &output}))(t)
			compare(t, output.String(), r.onLinux(t, group))
		})
	}
}

func (r rig) testSnapshots(t *testing.T) {
	parent := r.launch(t)
	id := testkit.Must(parent.Start(r.ctx, client.Command{Args: []string{"/scenarios", "snapshot"}, OpenStdin: true}))(t)
	testkit.Eventually(t, "the scenario pauses", func() bool {
		var output bytes.Buffer
		info := testkit.Must(parent.ReadOutput(r.ctx, id, 0, &output, &output))(t)
		return strings.Contains(output.String(), "paused\n") || !info.Running
	})
	child := testkit.Must(parent.Fork(r.ctx, client.Fork{Count: 1}))(t)[0]
	defer child.Close()
	testkit.Check(t, errors.Join(parent.Suspend(r.ctx), parent.Await(r.ctx, client.Suspended)))
	testkit.Check(t, errors.Join(parent.Resume(r.ctx), parent.Await(r.ctx, client.Running)))

	want := r.onLinux(t, "snapshot")
	for _, vm := range []*client.MicroVM{parent, child} {
		var output bytes.Buffer
		testkit.Must(vm.Attach(r.ctx, id, client.Command{Stdin: strings.NewReader("\n"), Stdout: &output, Stderr: &output}))(t)
		compare(t, output.String(), want)
	}
}

// onLinux returns what a group of scenarios prints on the host.
func (r rig) onLinux(t *testing.T, group string) string {
	t.Helper()
	output, err := exec.CommandContext(r.ctx, filepath.Join(r.project.Dir, "app", "app"), group).CombinedOutput()
	if err != nil || bytes.Contains(output, []byte("FAILED")) || bytes.Count(output, []byte("\n")) < 2 {
		t.Fatalf("on Linux, the scenarios ended with %v:\n%s", err, output)
	}
	return string(output)
}

// compare reports the first line of each scenario that differs, after the few before it.
func compare(t *testing.T, guest, linux string) {
	t.Helper()
	got, want := strings.Split(guest, "\n== "), strings.Split(linux, "\n== ")
	if len(got) != len(want) {
		t.Fatalf("the guest ran %d of %d scenarios, and ended with:\n%s", len(got), len(want), got[len(got)-1])
	}
	for i := range want {
		if got[i] == want[i] {
			continue
		}
		gotLines, wantLines := strings.Split(got[i]+"\n(no more)", "\n"), strings.Split(want[i]+"\n(no more)", "\n")
		at := 0
		for gotLines[at] == wantLines[at] {
			at++
		}
		before := strings.Join(wantLines[max(0, at-5):at], "\n")
		t.Errorf("%s:\n%s\nguest: %s\nLinux: %s", wantLines[0], before, gotLines[at], wantLines[at])
	}
}
