package logs

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// maxQueuedBytes bounds the lines that wait in memory, and maxQueuedBytesEach those of one author. The second fits all
	// the output that a guest can have buffered when it stops, unless its lines are tiny.
	maxQueuedBytes, maxQueuedBytesEach = 64 << 20, 48 << 20
	// queuedLineBytes is the size of a queuedLine, which is charged besides its text.
	queuedLineBytes = 48
	// batchBytes is about the most that one transaction stores, and batchBytesEach the most of one author's.
	batchBytes, batchBytesEach = 512 << 10, 128 << 10
	// maxAuthors bounds the authors that are tracked only to count their dropped lines.
	maxAuthors = 10_000
	// noticeStream is the stream of the server's own messages.
	noticeStream = "sandpit"
)

// queue holds the lines that wait to be stored. An author is a MicroVM, or the builds of one source. Each has an equal share
// of each batch, so that one author's backlog does not delay the others.
type queue struct {
	authors map[authorName]*backlog
	// bytes includes a taken batch until it is released.
	bytes int
	// added and released count lines.
	added, released int64
}

// backlog is one author's part of a queue.
type backlog struct {
	lines []queuedLine
	bytes int
	// dropped counts the lines that were lost after the last of these.
	dropped int
}

type queuedLine struct {
	number, microseconds int64
	stream, text         string
}

func queuedBytes(text string) int { return len(text) + queuedLineBytes }

// share is how much of a batch one author may have.
func (q *queue) share() int { return min(batchBytesEach, batchBytes/max(len(q.authors), 1)) }

// hasFullShare reports whether another line of the author's would miss the next batch.
func (q *queue) hasFullShare(name authorName) bool {
	b := q.authors[name]
	return b != nil && b.bytes > q.share()
}

// add reports false if there is no room for the line.
func (q *queue) add(line Line) bool {
	name, size := authorName{line.Source, line.MicroVM}, queuedBytes(line.Text)
	b := q.authors[name]
	if b == nil {
		if q.bytes+size > maxQueuedBytes && len(q.authors) >= maxAuthors {
			return false
		}
		b = &backlog{}
		q.authors[name] = b
	}
	if q.bytes+size > maxQueuedBytes || b.bytes+size > maxQueuedBytesEach {
		b.dropped++
		return false
	}
	q.reportDropped(b)
	q.push(b, line.Time, line.Stream, line.Text)
	return true
}

func (q *queue) push(b *backlog, when time.Time, stream, text string) {
	q.added++
	b.lines = append(b.lines, queuedLine{q.added, when.UnixMicro(), stream, text})
	b.bytes += queuedBytes(text)
	q.bytes += queuedBytes(text)
}

// reportDropped puts a notice in the place of the lines that were dropped.
func (q *queue) reportDropped(b *backlog) {
	if b.dropped > 0 {
		q.push(b, time.Now(), noticeStream, fmt.Sprintf("%d lines were dropped here, since the log store could not take them", b.dropped))
		b.dropped = 0
	}
}

// take removes a batch, whose lines are in the order in which they were added.
func (q *queue) take() []Line {
	type numberedLine struct {
		number int64
		Line
	}
	var taken []numberedLine
	share := q.share()
	for name, b := range q.authors {
		if len(b.lines) == 0 {
			q.reportDropped(b)
		}
		for room := share; room >= 0 && len(b.lines) > 0; {
			next := b.lines[0]
			taken = append(taken, numberedLine{next.number, Line{name.source, time.UnixMicro(next.microseconds), name.microVM, next.stream, next.text}})
			b.lines[0], b.lines = queuedLine{}, b.lines[1:]
			room -= queuedBytes(next.text)
			b.bytes -= queuedBytes(next.text)
		}
		if len(b.lines) == 0 && b.dropped == 0 {
			delete(q.authors, name)
		}
	}
	slices.SortFunc(taken, func(a, b numberedLine) int { return cmp.Compare(a.number, b.number) })
	batch := make([]Line, len(taken))
	for i := range taken {
		batch[i] = taken[i].Line
	}
	return batch
}

// release gives back the room of a batch that has been stored.
func (q *queue) release(batch []Line) {
	q.released += int64(len(batch))
	for _, line := range batch {
		q.bytes -= queuedBytes(line.Text)
	}
}
