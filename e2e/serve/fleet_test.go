//go:build linux

package serve

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Quick: []string{"TestKeys"},
	Slow: []string{
		"TestDeploy",
		"TestCancellingBuilds",
		"TestUnrulyClients",
		"TestMicroVMsOutlastANarrowerPermit",
		"TestEgressTravelsWithTheSandbox",
		"TestADockerfileCannotPullFromTheServersLoopback",
	},
	LeftOut: map[string]string{
		"TestABusyServerIsRestoredElsewhere":                                            "a fleet's backups are those of its database and bucket",
		"TestALaunchNamesTheFileToRestore":                                              "it damages serve's own files",
		"TestStoresOfEarlierReleasesOpenWhole":                                          "it opens serve's own files",
		"TestUnrulyClients/unfinished_headers_take_bounded_memory,_and_keep_no_one_out": "it measures the memory of serve's process",
		"TestUnrulyClients/the_cause_of_an_internal_error_is_only_in_the_log":           "it damages serve's own files",
	},
}
