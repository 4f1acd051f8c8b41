package lines

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
)

// events is the body of a row of log_events. Its JSON is a stored format.
type events struct {
	Moments  []forward.Moment  `json:"moments,omitempty"`
	Refusals []forward.Refusal `json:"refusals,omitempty"`
	Answers  []forward.Count   `json:"answers,omitempty"`
	Dropped  []forward.Count   `json:"dropped,omitempty"`
}

// encode returns nil if there are none.
func (e events) encode() ([]byte, error) {
	if len(e.Moments)+len(e.Refusals)+len(e.Answers)+len(e.Dropped) == 0 {
		return nil, nil
	}
	return json.Marshal(e)
}

// argumentsOf returns the arguments of log_add. All that a worker has sent is bounded here.
func argumentsOf(group []*addition, now time.Time) ([]any, error) {
	var (
		senders          [][]byte
		numbers          []int64
		lines            lineColumns
		moments          momentColumns
		steps            stepColumns
		others, refusals events
	)
	for _, batch := range group {
		senders, numbers = append(senders, raw(batch.Sender)), append(numbers, batch.Number)
		for _, line := range batch.Lines {
			lines.add(line.Bounded())
		}
		for _, moment := range batch.Moments {
			moment = moment.Bounded(now)
			if err := moments.add(moment); err != nil {
				return nil, err
			}
			steps.add(moment)
			moment.Moment.Advice = "" // only timelines show it
			others.Moments = append(others.Moments, moment)
		}
		for _, refusal := range batch.Refusals {
			refusals.Refusals = append(refusals.Refusals, refusal.Bounded(now))
		}
		for _, count := range batch.Answers {
			others.Answers = append(others.Answers, count.Bounded())
		}
		for _, count := range batch.Dropped {
			others.Dropped = append(others.Dropped, count.Bounded())
		}
	}
	othersBody, err := others.encode()
	if err != nil {
		return nil, err
	}
	refusalsBody, err := refusals.encode()
	return []any{
		senders, numbers,
		lines.sources, lines.microVMs, lines.times, lines.streams, lines.texts,
		moments.microVMs, moments.ends, moments.bodies,
		steps.times, steps.images, steps.owners, steps.kinds, steps.millis,
		othersBody, refusalsBody,
	}, err
}

type lineColumns struct {
	sources, microVMs, streams, texts [][]byte
	times                             []int64
}

func (c *lineColumns) add(line forward.Line) {
	text := append([]byte{}, line.Text...)
	if bytes.IndexByte(text, '\n') >= 0 { // it would pass for a line of someone else's
		text = bytes.ReplaceAll(text, []byte("\n"), []byte(" "))
	}
	c.sources, c.microVMs = append(c.sources, raw(line.Source)), append(c.microVMs, raw(line.MicroVM))
	c.times, c.streams, c.texts = append(c.times, line.Time), append(c.streams, raw(line.Stream)), append(c.texts, text)
}

type momentColumns struct {
	microVMs [][]byte
	ends     []bool
	bodies   []string
}

func (c *momentColumns) add(moment forward.Moment) error {
	body, err := json.Marshal(moment.Moment)
	c.microVMs, c.bodies = append(c.microVMs, raw(moment.MicroVM)), append(c.bodies, string(body))
	c.ends = append(c.ends, moment.Moment.Kind == engine.EventTerminated)
	return err
}

type stepColumns struct {
	times          []int64
	images, owners [][]byte
	kinds          []string
	millis         []float64
}

func (c *stepColumns) add(moment forward.Moment) {
	part, ok := moment.Moment.Activity()
	if !ok {
		return
	}
	kind := "failure"
	switch {
	case part.Launches > 0:
		kind = "launch"
	case part.Launch.Count > 0:
		kind = "start"
	case part.Resume.Count > 0:
		kind = "resume"
	}
	c.times, c.kinds, c.millis = append(c.times, part.Time.UnixMicro()), append(c.kinds, kind), append(c.millis, moment.Moment.Millis)
	c.images, c.owners = append(c.images, raw(moment.Image)), append(c.owners, raw(moment.Owner))
}
