//go:build linux

package guests

import "github.com/sandpit/sandpit/internal/testkit/fleet"

var onAFleet = fleet.Suite{
	Slow: []string{"TestGuests/gvisor"},
	LeftOut: map[string]string{
		"TestGuests/vm": "a worker runs only gVisor",
	},
}
