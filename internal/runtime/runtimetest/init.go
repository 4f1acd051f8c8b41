//go:build linux

package runtimetest

import (
	"net/http"
	"testing"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

func testOutlivingTheApp(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	g := Start(t, rt, spec)
	testkit.Check(t, g.ApplyLaunch(t.Context(), guest.Launch{OutliveApp: true}))
	g.Must(http.MethodPost, "/exit?code=42", "")
	for range 2 { // as after a restart of the host
		if status := g.console(t).must(guest.CommandRequest{Action: guest.AwaitApp}).Status; !status.Ended || status.ExitCode != 42 {
			t.Errorf("the app's status is %+v, want code 42", status)
		}
	}

	// As for a copy whose own launch does not ask for that.
	_ = g.ApplyLaunch(t.Context(), guest.Launch{}) // the guest may end before it replies
	<-g.Done()
	if exit := g.Exit(); exit != (runtime.Exit{Code: 42}) {
		t.Errorf("got %+v, want code 42", exit)
	}
}

func (s Subject) testEndingTheInit(t *testing.T, rt runtime.Runtime, _ runtime.Spec) {
	spec := HogSpec(t, s.Disk, 2048)
	spec.App.Args = nil
	g := Activate(t, testkit.Must(rt.Start(t.Context(), spec))(t))
	if _, canSave := rt.(runtime.Restorer); canSave {
		g = restore(t, rt, spec, g.saveAndStop())
	}
	c := g.console(t)
	for _, resource := range []string{"init", "files"} { // the second shows that commands still run
		c.must(guest.CommandRequest{Action: guest.Start, ID: resource, Command: &guest.Command{Args: []string{"/hog", resource, "1"}}})
		if stdout, stderr, _ := c.finish(resource); stdout != "got all\n" {
			t.Errorf("%s: %s%s", resource, stdout, stderr)
		}
	}
}
