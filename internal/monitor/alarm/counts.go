package alarm

import (
	"cmp"
	"slices"
	"time"
)

// Counts are a filter's matches in each Interval that had any. The zero value has none.
type Counts struct{ slots []slot }

type slot struct{ number, count int64 }

func slotOf(t time.Time) int64 { return t.Unix() / int64(Interval/time.Second) }

// Add counts one match.
func (c *Counts) Add(when time.Time) {
	i, found := slices.BinarySearchFunc(c.slots, slotOf(when), func(s slot, number int64) int { return cmp.Compare(s.number, number) })
	if !found {
		c.slots = slices.Insert(c.slots, i, slot{number: slotOf(when)})
	}
	c.slots[i].count++
}

// Forget drops the counts from before a time.
func (c *Counts) Forget(before time.Time) {
	for len(c.slots) > 0 && c.slots[0].number < slotOf(before) {
		c.slots = c.slots[1:]
	}
}

// Sums returns the counts of the last n periods, oldest first. The last period ends at the start of the Interval that
// contains end.
func (c *Counts) Sums(end time.Time, period time.Duration, n int) []int64 {
	sums := make([]int64, n)
	for _, s := range slices.Backward(c.slots) {
		slotsAgo := slotOf(end) - 1 - s.number
		age := slotsAgo / int64(period/Interval)
		if age >= int64(n) {
			break
		}
		if slotsAgo >= 0 {
			sums[n-1-int(age)] += s.count
		}
	}
	return sums
}

// datapoints returns the sums that an alarm evaluates. The periods slide with now until one passes with no match, and then
// stay fixed. If they kept sliding, the same matches would fall now in one period and now in two, and the alarm would flap.
func (c *Counts) datapoints(now time.Time, period time.Duration, n int) []int64 {
	past := Counts{c.slots}
	for len(past.slots) > 0 && past.slots[len(past.slots)-1].number >= slotOf(now) {
		past.slots = past.slots[:len(past.slots)-1]
	}
	if len(past.slots) > 0 {
		quiet, each := slotOf(now)-past.slots[len(past.slots)-1].number, int64(period/Interval)
		if over := quiet % each; quiet > each && over > 0 {
			now = now.Add(time.Duration(each-over) * Interval)
		}
	}
	return past.Sums(now, period, n)
}
