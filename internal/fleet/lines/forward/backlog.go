package forward

const (
	// maxWaitingBytes bounds the moments that wait, and apart from them the refusals, which a guest can cause at will.
	maxWaitingBytes = 8 << 20
	// maxSums bounds the sums of each kind that wait.
	maxSums = 10_000
	// These are the most of a batch that its lines may fill, and each of the four other kinds.
	linesShare, otherShare = MaxBatchBytes / 4, MaxBatchBytes / 16
)

// backlog holds all that waits to be sent, but for lines.
type backlog struct {
	moments          queue[Moment]
	refusals         queue[Refusal]
	answers, dropped sums
	// lost counts what had no room, until that is reported.
	lost int
}

func (b *backlog) isEmpty() bool {
	return len(b.moments.items)+len(b.refusals.items)+len(b.answers)+len(b.dropped) == 0
}

// take removes a batch's worth.
func (b *backlog) take() Batch {
	return Batch{Moments: b.moments.take(otherShare), Refusals: b.refusals.take(otherShare), Answers: b.answers.take(), Dropped: b.dropped.take()}
}

type queue[Item sized] struct {
	items []Item
	bytes int
}

func (q *queue[Item]) push(item Item) {
	q.items, q.bytes = append(q.items, item), q.bytes+item.size()
}

// offer is push, but reports false if there is no room.
func (q *queue[Item]) offer(item Item) bool {
	if q.bytes >= maxWaitingBytes {
		return false
	}
	q.push(item)
	return true
}

// take removes the oldest items, until they fill the room.
func (q *queue[Item]) take(room int) (taken []Item) {
	n := 0
	for ; n < len(q.items) && room > 0; n++ {
		size := q.items[n].size()
		room, q.bytes = room-size, q.bytes-size
	}
	taken, q.items = q.items[:n:n], q.items[n:]
	if len(q.items) == 0 {
		q.items = nil
	}
	return taken
}

// sums is keyed by a Count of zero.
type sums map[Count]uint64

// offer reports false if there is no room.
func (s sums) offer(key Count, count uint64) bool {
	if _, known := s[key]; !known && len(s) >= maxSums {
		return false
	}
	s[key] += count
	return true
}

func (s sums) take() (taken []Count) {
	room := otherShare
	for key, count := range s {
		if room <= 0 {
			break
		}
		delete(s, key)
		key.Count = count
		taken, room = append(taken, key), room-key.size()
	}
	return taken
}
