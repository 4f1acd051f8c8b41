//go:build linux

package agents

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

// keptRow is a row of `sandpit disk workspaces`.
type keptRow struct {
	ID, Directory   string
	MicroVMs, Saves []string
}

func (p *project) kept(t *testing.T) (rows []keptRow) {
	t.Helper()
	listed, _ := p.run(t, 0, "disk", "workspaces", "--json")
	testkit.Check(t, json.Unmarshal([]byte(listed), &rows))
	return rows
}

func (s server) kill(t *testing.T) {
	testkit.Check(t, s.process.Cmd.Process.Kill())
	_ = s.process.Wait()
}

// cutPower ends dev and its guests at once.
func (s server) cutPower(t *testing.T) {
	s.kill(t)
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), s.Home+"/") {
			_ = syscall.Kill(testkit.Must(strconv.Atoi(filepath.Base(filepath.Dir(path))))(t), syscall.SIGKILL) // it may have ended
		}
	}
	testkit.Eventually(t, "the guests have ended", func() bool { return s.processes() == 0 })
}

func TestDevKeepsNamedMicroVMs(t *testing.T) {
	p := newProject(t, withRules)
	s := p.dev(t)
	first := s.launch(t, client.Launch{Sandbox: "app", Name: "work", Labels: map[string]string{"user": "ada"}, Env: []string{"COLOUR=heliotrope"}})
	write(t, first, "/note", "before the stop")
	startID, described := appOf(t, first).State().StartID, testkit.Must(first.Describe(s.ctx))(t)
	link := testkit.Must(first.CreatePreview(s.ctx, 8080, time.Hour))(t)
	s.suspend(t, s.launch(t, client.Launch{Sandbox: "app", Name: "asleep"}))
	testkit.WriteTree(t, p.Dir, map[string]string{"app/edited": ""})
	testkit.Check(t, s.process.Await(s.ctx, "keep their version", 1))
	unnamed := s.launch(t, theApp)
	s.suspend(t, unnamed)
	s.run(t, 0, "save", "work", "--image", "prepared")

	testkit.Check(t, s.process.Interrupt())
	testkit.Contains(t, s.process.Stderr.String(), "Suspending work…", "the MicroVMs asleep, work and the save prepared", "terminated 1 MicroVM")
	equal(t, "the number of processes after a stop", p.processes(), 0)

	// Nothing of the sandbox is left: not its name, its rules or its snapshot.
	testkit.WriteTree(t, p.Dir, map[string]string{"serverless.yml": strings.Replace(config, "  app:", "  other:", 1)})
	p.run(t, 0, "disk", "free")
	s = p.dev(t)
	testkit.Contains(t, s.process.Stderr.String(), "the MicroVMs asleep (suspended), work and the save prepared")
	printed, _ := s.run(t, 3, "exec", "work", "--", "/tool", "report")
	testkit.Contains(t, printed, "heliotrope")
	work := s.find(t, "work")
	now := testkit.Must(work.Describe(s.ctx))(t)
	equal(t, "its id and label", now.ID+now.Labels["user"], first.ID+"ada")
	equal(t, "its deadline", now.Deadline, described.Deadline)
	hostOf := func(link client.Preview) string { return testkit.Must(url.Parse(link.URL))(t).Hostname() }
	equal(t, "its preview link", hostOf(testkit.Must(work.Previews(s.ctx))(t)[0]), hostOf(link))
	equal(t, "its process", appOf(t, work).State().StartID, startID)
	equal(t, "its hooks", hooksOf(t, work), "ready run suspend resume")
	equal(t, "its file", read(t, work, "/note"), "before the stop")
	appOf(t, work).Do("GET", "/fetch?url=http://other.test/", "")
	testkit.Check(t, s.process.Await(s.ctx, "egress.allow", 1))
	equal(t, "the save's file", read(t, s.launch(t, client.Launch{Image: "prepared"}), "/note"), "before the stop")
	if _, err := s.client.Find(s.ctx, unnamed.ID); err == nil {
		t.Error("a MicroVM with no name was kept")
	}

	second := p.dev(t)
	testkit.Contains(t, second.process.Stderr.String(), "this project also has the MicroVMs asleep, work")
	for want, launch := range map[string]client.Launch{"cannot reach": {Sandbox: "other", Name: "work"}, "no such save": {Image: "prepared"}} {
		if _, err := second.client.Launch(s.ctx, launch); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a second dev launched %+v with %v, want %q", launch, err, want)
		}
	}
	testkit.Check(t, second.process.Interrupt())

	write(t, work, "/note", "before the kill")
	s.kill(t)
	s = p.dev(t)
	testkit.Contains(t, s.process.Stderr.String(), "Cleared the guests (1)")
	equal(t, "its file after a kill", read(t, s.find(t, "work"), "/note"), "before the kill")

	s.launch(t, client.Launch{Sandbox: "other", Name: "young"})
	s.cutPower(t)
	s = p.dev(t)
	testkit.Check(t, s.process.Await(s.ctx, "(young) terminated", 1))
	work = s.find(t, "work")
	testkit.Check(t, work.Await(s.ctx, client.Suspended))
	testkit.Contains(t, testkit.Must(work.Describe(s.ctx))(t).Reason, "has gone back to its suspend of")
	testkit.Check(t, work.Resume(s.ctx))
	equal(t, "its file after a power cut", read(t, work, "/note"), "before the stop")

	rows := p.kept(t)
	equal(t, "the number of rows", len(rows), 1)
	_, said := p.run(t, 1, "disk", "workspaces", "remove", rows[0].ID)
	testkit.Contains(t, said, "Stop it first")
	s.terminate(t, work)
	s.terminate(t, s.find(t, "asleep"))
	testkit.Eventually(t, "only the save has files", func() bool {
		versions, _ := filepath.Glob(filepath.Join(rows[0].Directory, "versions", "*"))
		return len(versions) == 1
	})
	testkit.Check(t, s.process.Interrupt())

	p.run(t, 0, "disk", "workspaces", "remove", rows[0].ID)
	equal(t, "the number of rows after the removal", len(p.kept(t)), 0)
	s = p.dev(t)
	_, said = s.run(t, 1, "run", "--image", "prepared")
	testkit.Contains(t, said, "no such save")
	s.run(t, 0, "run", "--image", "any-other-name")
}
