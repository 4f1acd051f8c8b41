//go:build linux

package e2b

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Quick: []string{"TestSDKs/serve/new/lifecycle", "TestSDKs/serve/new/commands", "TestSDKs/serve/new/safety", "TestSDKs/serve/old/files"},
	Slow:  []string{"TestSDKs/serve"},
}
