//go:build linux

package exec

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Quick: []string{"TestUnderServe"},
	Slow: []string{
		"TestUnderDev", "TestThroughTheShell",
		"TestAHelperInTheImageIsNotSent",
		"TestFilesAndShellsOutliveTheApp",
		"TestALaunchsRulesOutlastTheServer",
	},
}
