package rules

import (
	"fmt"
	"net/netip"
	"strconv"
)

// Attempt is the kind of thing that was refused.
type Attempt string

const (
	Connection Attempt = "connection"
	Datagram   Attempt = "datagram"
	Lookup     Attempt = "lookup"
	Request    Attempt = "request"
)

// Refusal is something that a guest tried and was not allowed.
type Refusal struct {
	Attempt Attempt
	// Name is the host name, if there is one. It is the guest's own text.
	Name string
	// Destination is zero for a lookup, and has only a port if Name has not been resolved.
	Destination netip.AddrPort
	Reason      string
	// Rule is the entry of egress.allow that would allow it, or empty if none would.
	Rule string
	// ByLaunch says that Rule is missing from the launch's own rules, and not from its image's.
	ByLaunch bool
	// ByProxy says that the rules allowed it, and the proxy then failed or refused.
	ByProxy bool
	// Skipped counts the refusals just before this one that were not reported.
	Skipped int
}

func (r Refusal) Error() string {
	preposition := "to"
	if r.Attempt == Lookup {
		preposition = "of"
	}
	verb := "refused"
	if r.ByProxy {
		verb = "could not make"
	}
	text := fmt.Sprintf("%s a %s %s %s: %s", verb, r.Attempt, preposition, r.subject(), r.Reason)
	if r.Rule != "" && r.ByLaunch {
		text += fmt.Sprintf("; launch with --allow %s to allow it", r.Rule)
	} else if r.Rule != "" {
		text += fmt.Sprintf("; add %s to egress.allow to allow it", r.Rule)
	}
	if r.Skipped > 0 {
		text += fmt.Sprintf(" (%d more refusals were not logged)", r.Skipped)
	}
	return text
}

func (r Refusal) subject() string {
	switch name := Printable(r.Name); {
	case r.Attempt == Lookup:
		return name
	case r.Name == "":
		return r.Destination.String()
	case r.Destination.Addr().IsValid():
		return name + " at " + r.Destination.String()
	default:
		return fmt.Sprint(name, ":", r.Destination.Port())
	}
}

// Printable quotes and shortens a guest's text, unless it is a valid host name.
func Printable(name string) string {
	if IsName(name) {
		return name
	}
	return strconv.QuoteToASCII(name[:min(len(name), 253)])
}
