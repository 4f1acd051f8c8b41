//go:build linux

package observe

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Quick: []string{"TestServe"},
}
