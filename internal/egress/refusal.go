package egress

import (
	"net/netip"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// A guest has this many refusals reported at once, and then so many each second.
const refusalBurst, refusalsPerSecond = 100, 2

// refuseName is the refusal of a name that has not been resolved, or of an address that stands in its place.
func refuseName(attempt rules.Attempt, name string, port uint16, reason string) rules.Refusal {
	if addr, notAddr := netip.ParseAddr(name); notAddr == nil && addr.Is4() && attempt != rules.Lookup {
		return rules.Refusal{Attempt: attempt, Destination: netip.AddrPortFrom(addr, port), Reason: reason}
	}
	return rules.Refusal{Attempt: attempt, Name: name, Destination: netip.AddrPortFrom(netip.Addr{}, port), Reason: reason}
}

// throttled keeps a guest from filling the log with refusals.
func throttled(report func(rules.Refusal)) func(rules.Refusal) {
	limiter := rate.NewLimiter(refusalsPerSecond, refusalBurst)
	var skipped atomic.Int64
	return func(refusal rules.Refusal) {
		if !limiter.Allow() {
			skipped.Add(1)
			return
		}
		refusal.Skipped = int(skipped.Swap(0))
		report(refusal)
	}
}
