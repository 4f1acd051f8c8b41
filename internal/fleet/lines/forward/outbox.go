package forward

import (
	"context"

	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// outbox holds what is being sent.
type outbox struct {
	sender string
	number int64
	// unsure is a batch that failed, and so may have been stored. It goes again, unchanged, before any other.
	unsure *Batch
	// lines are those that the writer has handed over, which may take several batches.
	lines queue[Line]
	// isRepeat says that the writer's next call brings the same lines again.
	isRepeat bool
}

// sendLines is the writer's way to store lines.
func (f *Forwarder) sendLines(lines []logs.Line) (err error) {
	f.sending.Lock()
	defer f.sending.Unlock()
	out := &f.outbox
	if !out.isRepeat {
		for _, line := range lines {
			out.lines.push(Line{line.Source, line.MicroVM, line.Time.UnixMicro(), line.Stream, []byte(line.Text)}.Bounded())
		}
	}
	for err == nil && (out.unsure != nil || len(out.lines.items) > 0) {
		_, err = f.sendOneLocked()
	}
	out.isRepeat = err != nil
	return err
}

// sendOneLocked sends a batch, if there is anything to send, and reports whether that took all of the backlog. It needs
// f.sending.
func (f *Forwarder) sendOneLocked() (emptied bool, err error) {
	out := &f.outbox
	if out.unsure == nil {
		f.mu.Lock()
		wasEmpty := f.backlog.isEmpty()
		batch := f.backlog.take()
		emptied = f.backlog.isEmpty()
		f.mu.Unlock()
		if wasEmpty && len(out.lines.items) == 0 {
			return true, nil
		}
		out.number++
		batch.Sender, batch.Number, batch.Lines = out.sender, out.number, out.lines.take(linesShare)
		out.unsure = &batch
	}

	ctx, cancel := context.WithTimeout(f.ctx, sendTimeout)
	defer cancel()
	if err = f.send(ctx, *out.unsure); fault.Invalid.Has(err) {
		f.warn("some logs and events were refused, and are lost: " + err.Error())
		for _, line := range out.unsure.Lines {
			f.Dropped(line.Source, 1)
		}
	} else if err != nil {
		return false, err
	}
	out.unsure = nil
	return emptied, nil
}
