//go:build linux

package dashboard

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Quick: []string{"TestServe"},
	Slow:  []string{"TestTenantsAndManyMicroVMs"},
}
