package forward

import (
	"net/netip"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/monitor"
)

const (
	// MaxBatchBytes is the most JSON that a Batch may be. A Forwarder fills about half of it.
	MaxBatchBytes = 4 << 20
	// MaxTextBytes is where a line is cut.
	MaxTextBytes = 256 << 10
	// MaxNameBytes is the longest source, ARN or id.
	MaxNameBytes = 512

	maxWordBytes, maxMessageBytes = 32, 1000
	maxMillis                     = 24 * 60 * 60 * 1000
	maxSkipped                    = 1 << 30
	// These are the JSON that each thing takes, at most, besides its strings.
	batchBytes, lineBytes, eventBytes, countBytes = 256, 96, 256, 96
)

// Batch is what one call carries to a gateway.
type Batch struct {
	// Sender is random. It sends its batches one at a time, numbered from 1, and repeats one only unchanged.
	Sender   string    `json:"sender"`
	Number   int64     `json:"number"`
	Lines    []Line    `json:"lines,omitempty"`
	Moments  []Moment  `json:"moments,omitempty"`
	Refusals []Refusal `json:"refusals,omitempty"`
	// Answers counts the responses of endpoints, and Dropped the lines that were lost.
	Answers []Count `json:"answers,omitempty"`
	Dropped []Count `json:"dropped,omitempty"`
}

// Line is a line of output. A build's has no MicroVM.
type Line struct {
	Source  string `json:"source"`
	MicroVM string `json:"microvm,omitempty"`
	// Time is in microseconds since 1970.
	Time   int64  `json:"time"`
	Stream string `json:"stream"`
	Text   []byte `json:"text"`
}

// Moment is something that happened to a MicroVM.
type Moment struct {
	Image   string         `json:"image"`
	Owner   string         `json:"owner,omitempty"`
	MicroVM string         `json:"microvm"`
	Moment  monitor.Moment `json:"moment"`
}

// Refusal is the part of a [rules.Refusal] that the monitor shows.
type Refusal struct {
	Time    time.Time `json:"time"`
	Image   string    `json:"image"`
	MicroVM string    `json:"microvm,omitempty"`
	Attempt string    `json:"attempt"`
	Name    string    `json:"name,omitempty"`
	Address string    `json:"address,omitempty"`
	Port    uint16    `json:"port,omitempty"`
	Reason  string    `json:"reason"`
	Rule    string    `json:"rule,omitempty"`
	Skipped int       `json:"skipped,omitempty"`
}

// Count is a sum for one image.
type Count struct {
	Image string `json:"image"`
	// Status is set for answers.
	Status int    `json:"status,omitempty"`
	Count  uint64 `json:"count"`
}

// Refused is the refusal as the monitor takes it.
func (r Refusal) Refused() rules.Refusal {
	address, _ := netip.ParseAddr(r.Address) // a lookup has none
	return rules.Refusal{
		Attempt: rules.Attempt(r.Attempt), Name: r.Name, Destination: netip.AddrPortFrom(address, r.Port),
		Reason: r.Reason, Rule: r.Rule, Skipped: r.Skipped,
	}
}

// Bounded returns the line with each member cut to its limit.
func (l Line) Bounded() Line {
	l.Source, l.MicroVM, l.Stream = cut(l.Source, MaxNameBytes), cut(l.MicroVM, MaxNameBytes), cut(l.Stream, maxWordBytes)
	l.Time, l.Text = max(l.Time, 0), l.Text[:min(len(l.Text), MaxTextBytes)]
	return l
}

// Bounded returns the moment with each member within its limit, and a time no later than now.
func (m Moment) Bounded(now time.Time) Moment {
	m.Image, m.Owner, m.MicroVM = cut(m.Image, MaxNameBytes), cut(m.Owner, MaxNameBytes), cut(m.MicroVM, MaxNameBytes)
	at := &m.Moment
	at.Time, at.Kind, at.Cause, at.Hook = past(at.Time, now), cut(at.Kind, maxWordBytes), cut(at.Cause, maxWordBytes), cut(at.Hook, maxWordBytes)
	at.Error, at.Advice = cut(at.Error, maxMessageBytes), cut(at.Advice, maxMessageBytes)
	if isSane := at.Millis >= 0 && at.Millis <= maxMillis; !isSane {
		at.Millis = 0
	}
	return m
}

// Bounded returns the refusal with each member within its limit, and a time no later than now.
func (r Refusal) Bounded(now time.Time) Refusal {
	r.Time, r.Image, r.MicroVM = past(r.Time, now), cut(r.Image, MaxNameBytes), cut(r.MicroVM, MaxNameBytes)
	r.Attempt, r.Address = cut(r.Attempt, maxWordBytes), cut(r.Address, 2*maxWordBytes)
	r.Name, r.Reason, r.Rule = cut(r.Name, maxMessageBytes), cut(r.Reason, maxMessageBytes), cut(r.Rule, maxMessageBytes)
	r.Skipped = min(max(r.Skipped, 0), maxSkipped)
	return r
}

// Bounded returns the count with its image's name cut to the limit.
func (c Count) Bounded() Count {
	c.Image = cut(c.Image, MaxNameBytes)
	return c
}

// cut copies what it keeps of a long text, so that the rest can be garbage collected.
func cut[Text ~string](text Text, limit int) Text {
	if len(text) <= limit {
		return text
	}
	return Text(strings.Clone(string(text[:limit])))
}

func past(t, now time.Time) time.Time {
	if t.After(now) || t.Unix() < 0 {
		t = now
	}
	return t.UTC()
}

// Size is no less than the length of the batch's JSON.
func (b Batch) Size() int {
	return batchBytes + escaped(b.Sender) + sizeOf(b.Lines) + sizeOf(b.Moments) + sizeOf(b.Refusals) + sizeOf(b.Answers) + sizeOf(b.Dropped)
}

type sized interface{ size() int }

func sizeOf[Item sized](items []Item) (bytes int) {
	for _, item := range items {
		bytes += item.size()
	}
	return bytes
}

func (l Line) size() int {
	return lineBytes + escaped(l.Source, l.MicroVM, l.Stream) + (len(l.Text)+2)/3*4
}

func (m Moment) size() int {
	at := m.Moment
	return eventBytes + escaped(m.Image, m.Owner, m.MicroVM, string(at.Kind), at.Cause, at.Hook, at.Error, at.Advice)
}

func (r Refusal) size() int {
	return eventBytes + escaped(r.Image, r.MicroVM, r.Attempt, r.Name, r.Address, r.Reason, r.Rule)
}

func (c Count) size() int { return countBytes + escaped(c.Image) }

// escaped is the most that the texts take in JSON. It does not grow when they are encoded and decoded, which turns a byte that
// is not UTF-8 into three.
func escaped(texts ...string) (bytes int) {
	for _, text := range texts {
		for _, r := range text {
			if r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&' {
				bytes += len(`\u0000`)
			} else {
				bytes++
			}
		}
	}
	return bytes
}
