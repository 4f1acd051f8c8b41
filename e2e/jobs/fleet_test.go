//go:build linux

package jobs

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Slow: []string{"TestOnAServer"},
}
