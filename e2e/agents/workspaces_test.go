//go:build linux

package agents

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestWorkspaceCommandsUnderDev(t *testing.T) {
	s := newProject(t, config).dev(t)
	s.testWorkspaceCommands(t)

	// A save may have a sandbox's name, and only RunMicrovm takes an unknown name for the only sandbox.
	s.run(t, 0, "save", "ada", "--image", "app")
	s.run(t, 0, "images", "remove", "app")
	for want, args := range map[string][]string{
		"no such save": {"run", "--image", "kept"},
		"serves: app":  {"run", "--image", "mistyped", "--name", "other"},
		"mistyped":     {"images", "remove", "mistyped"},
	} {
		_, said := s.run(t, 1, args...)
		testkit.Contains(t, said, want)
	}
}

func TestWorkspaceCommandsUnderServe(t *testing.T) {
	s := newProject(t, config).serve(t, freeAddress(t), "--no-auth")
	s.run(t, 0, "deploy", "--endpoint", s.endpoint)
	s.testWorkspaceCommands(t, "--endpoint", s.endpoint)

	s.run(t, 0, "save", "ada", "--image", "left", "--endpoint", s.endpoint)
	_, said := s.run(t, 0, "remove", "--terminate", "--endpoint", s.endpoint)
	testkit.Contains(t, said, "Left the save left", "sandpit images remove left")
}

// testWorkspaceCommands leaves the MicroVM ada running, and the save kept deleted.
func (s server) testWorkspaceCommands(t *testing.T, target ...string) {
	sandpit := func(code int, args ...string) string {
		t.Helper()
		stdout, stderr := s.run(t, code, append(args, target...)...)
		if code != 0 {
			return stderr
		}
		return stdout
	}
	id := sandpit(0, "run", "--name", "ada", "--label", "team=red", "--env", "TOKEN=made-up")
	equal(t, "the id from --reuse", sandpit(0, "run", "--name", "ada", "--reuse"), id)
	testkit.Contains(t, sandpit(1, "run", "--name", "ada"), "NameTakenException", "--reuse")
	testkit.Contains(t, sandpit(1, "run", "--name", "ada", "--reuse", "--no-egress"), "can reach more")
	testkit.Contains(t, sandpit(1, "extend", "nobody", "--for", "1h"), "NameNotFoundException")
	start := strings.TrimPrefix(id, "microvm-")
	testkit.Contains(t, sandpit(1, "terminate", start[:4]), "no MicroVM named") // as a user's number might be
	sandpit(0, "extend", start[:8], "--for", "90m")

	child := sandpit(0, "fork", "ada", "--name", "bob", "--suspended")
	sandpit(0, "run", "--label", "team=blue")
	table := strings.Join(strings.Fields(sandpit(0, "ps", "--label", "team=red")), " ")
	testkit.Contains(t, table, child+" SUSPENDED", "bob - "+start[:8]+" ends in 30d", "ada - - suspends in 1h30m")
	var listed []client.Description
	described := sandpit(0, "ps", "--label", "team=red", "--json")
	testkit.Check(t, json.Unmarshal([]byte(described), &listed))
	if len(listed) != 2 || strings.Contains(described, "made-up") {
		t.Errorf("ps gave %s", described)
	}
	testkit.Eventually(t, "its run hook is in its logs", func() bool {
		return strings.Contains(sandpit(0, "logs", "--microvm", "ada"), `"environment":{"TOKEN":"made-up"}`)
	})

	sandpit(0, "save", "ada", "--image", "kept")
	sandpit(0, "save", "bob", "--image", "kept")
	testkit.Contains(t, strings.Join(strings.Fields(sandpit(0, "images")), " "), "kept save 2.0 2", "shop-app-dev built 1.0 1")
	testkit.Contains(t, strings.Join(strings.Fields(sandpit(0, "usage")), " "), "MicroVMs 3 none", "Saves 2 none")
	sandpit(0, "images", "remove", "kept", "--version", "2")
	sandpit(0, "run", "--image", "kept", "--name", "user")
	testkit.Contains(t, sandpit(1, "images", "remove", "kept"), "in use by user")
	sandpit(0, "terminate", "user")
	sandpit(0, "images", "remove", "kept")
}
