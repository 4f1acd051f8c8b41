package auth

import (
	"hash/maphash"
	"net/netip"

	"golang.org/x/time/rate"
)

// Failures counts failed sign-ins by address. It is consulted only after a credential has proved wrong, so an attacker
// cannot lock out a caller at the same address. It is safe for concurrent use.
type Failures struct {
	seed maphash.Seed
	// Addresses share a fixed number of counters, which bounds the memory.
	counters [1024]*rate.Limiter
}

// NewFailures allows each address a burst of failures, and then so many a second.
func NewFailures(burst int, perSecond rate.Limit) *Failures {
	f := &Failures{seed: maphash.MakeSeed()}
	for i := range f.counters {
		f.counters[i] = rate.NewLimiter(perSecond, burst)
	}
	return f
}

// Add counts a failure from a request's RemoteAddr, and reports whether it is one too many.
func (f *Failures) Add(remoteAddr string) (tooMany bool) {
	from, _ := netip.ParseAddrPort(remoteAddr) // those with no address count as one
	address := from.Addr().Unmap()
	if address.Is6() { // one host has a whole /64
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return !f.counters[maphash.Comparable(f.seed, address)%uint64(len(f.counters))].Allow()
}
