package monitor

import "time"

// FilterSeries is a filter with its recent counts.
type FilterSeries struct {
	Filter
	// Series has Steps points, oldest first.
	Series []Point `json:"series"`
}

// Point is the step that begins at Time.
type Point struct {
	Time  time.Time `json:"time"`
	Count int64     `json:"count"`
	// Datapoint is, for a filter with an alarm, what the alarm compared with its threshold: see [alarm.Rule.Datapoints].
	Datapoint int64 `json:"datapoint"`
}

// FilterSeries returns the latest span of the wanted images' filters. It is longer for an alarm that looks further back.
func (m *Monitor) FilterSeries(span time.Duration, wanted func(imageARN string) bool) []FilterSeries {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := []FilterSeries{}
	for imageARN, f := range m.filtersLocked {
		if wanted(imageARN) {
			all = append(all, FilterSeries{f.describe(imageARN), f.series(min(span, History))})
		}
	}
	return all
}

func (f *watchedFilter) series(span time.Duration) []Point {
	if f.Alarm != nil {
		span = max(span, f.Alarm.Lookback())
	}
	first, step := StepsOf(span)
	points := make([]Point, Steps)
	for i, count := range f.counts.Sums(first.Add(Steps*step), step, Steps) {
		points[i] = Point{Time: first.Add(time.Duration(i) * step), Count: count}
	}
	if f.Alarm != nil {
		datapoints := f.Alarm.Datapoints(&f.counts, first, time.Now(), step)
		for i := range min(Steps, len(datapoints)) { // a step may have begun since
			points[i].Datapoint = datapoints[i]
		}
	}
	return points
}

// keepFor is how long the filter's counts must be kept. The first datapoint of a series sums the period before it.
func (f *watchedFilter) keepFor() time.Duration {
	if f.Alarm == nil {
		return History
	}
	_, step := StepsOf(max(History, f.Alarm.Lookback()))
	return Steps*step + f.Alarm.Period()
}
