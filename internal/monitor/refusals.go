package monitor

import (
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// The second limit is for each MicroVM, so that one cannot crowd out the refusals of the others.
const keptRefusals, keptRefusalsEach = 500, 50

// Refusal is something that a guest tried to reach, once or more, and was not allowed to.
type Refusal struct {
	// Time is that of the last try.
	Time  time.Time `json:"time"`
	Image string    `json:"imageArn"`
	// MicroVM is empty for a build.
	MicroVM string `json:"microvmId,omitempty"`
	// Attempt is connection, datagram, lookup or request.
	Attempt string `json:"attempt"`
	// Name is the guest's own text. It, Address and Port may each be missing.
	Name    string `json:"name,omitempty"`
	Address string `json:"address,omitempty"`
	Port    uint16 `json:"port,omitempty"`
	Reason  string `json:"reason"`
	// Rule is the entry of egress.allow that would allow it, or empty if none would.
	Rule string `json:"rule,omitempty"`
	// Count leaves out the tries that came too fast to be reported.
	Count int `json:"count"`
}

// Refusals returns the recent ones, newest first.
func (m *Monitor) Refusals() []Refusal {
	m.mu.Lock()
	defer m.mu.Unlock()
	refusals := append([]Refusal{}, m.refusals...)
	slices.Reverse(refusals)
	return refusals
}

// Refused records a refused attempt of a MicroVM or, if microVM is empty, of a build.
func (m *Monitor) Refused(at time.Time, imageARN, microVM string, refused rules.Refusal) {
	m.ListRefusal(at, imageARN, microVM, refused)
	m.mu.Lock()
	defer m.mu.Unlock()
	if totals := m.totalsLocked(imageARN); totals != nil {
		addKnown(totals.refusals, string(refused.Attempt), uint64(1+refused.Skipped))
	}
}

// ListRefusal is Refused for an attempt from before the Monitor began, which /metrics leaves out.
func (m *Monitor) ListRefusal(at time.Time, imageARN, microVM string, refused rules.Refusal) {
	refusal := Refusal{
		Image: imageARN, MicroVM: microVM, Attempt: string(refused.Attempt),
		Name: truncate(refused.Name), Port: refused.Destination.Port(), Reason: truncate(refused.Reason), Rule: truncate(refused.Rule),
	}
	if address := refused.Destination.Addr(); address.IsValid() {
		refusal.Address = address.String()
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	replaced, own := -1, 0
	for i, earlier := range slices.Backward(m.refusals) {
		if earlier.Image != imageARN || earlier.MicroVM != microVM {
			continue
		}
		count := earlier.Count
		earlier.Time, earlier.Count = refusal.Time, 0
		if earlier == refusal {
			replaced, refusal.Count = i, count
			break
		}
		own++
		if own == keptRefusalsEach {
			replaced = i
		}
	}
	if replaced >= 0 {
		m.refusals = slices.Delete(m.refusals, replaced, replaced+1)
	}
	refusal.Time, refusal.Count = at, refusal.Count+1
	m.refusals = appendRecent(m.refusals, refusal, keptRefusals)
	m.notifyLocked()
}
