//go:build linux

package agents

import (
	"context"
	"os/exec"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

var onAFleet = fleet.Suite{
	Quick: []string{"TestPortsUnderServe", "TestSaveUnderServe", "TestWorkspaceCommandsUnderServe"},
	// These start dev otherwise.
	Slow: []string{"TestUnderDev", "TestPortsUnderDev", "TestMCPInAWorkspace"},
	LeftOut: map[string]string{
		"TestUnderDev/save":                   "it restarts dev",
		"TestPortsUnderDev/closed_connectors": "only dev takes a sandbox's name for an image",
	},
}

// fleetAsDev deploys the service. The project's commands then find the fleet, as they would find dev.
func (p *project) fleetAsDev(t *testing.T) server {
	s := p.serve(t, freeAddress(t), "--no-auth")
	p.fleet = s.endpoint
	s.run(t, 0, "deploy")
	return s
}

func (p *project) Command(ctx context.Context, args ...string) *exec.Cmd {
	if p.fleet != "" && !slices.Contains(args, "--aws") {
		args = slices.Concat(args, []string{"--endpoint", p.fleet})
	}
	return p.Project.Command(ctx, args...)
}
