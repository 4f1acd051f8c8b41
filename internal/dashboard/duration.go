package dashboard

import (
	"fmt"
	"net/http"
	"time"
)

const day = 24 * time.Hour

// durationOf checks a form's field in the form's own words. It returns zero for one that was left empty.
func durationOf(field string, seconds *float64, least, most time.Duration) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if *seconds < least.Seconds() || *seconds > most.Seconds() {
		return 0, refuse(http.StatusBadRequest, "“%s” must be from %s to %s.", field, inWords(least), inWords(most))
	}
	return time.Duration(*seconds * float64(time.Second)).Round(time.Second), nil
}

// inWords uses the largest unit that is exact.
func inWords(d time.Duration) string {
	unit, name := time.Second, "second"
	switch {
	case d%day == 0:
		unit, name = day, "day"
	case d%time.Hour == 0:
		unit, name = time.Hour, "hour"
	case d%time.Minute == 0:
		unit, name = time.Minute, "minute"
	}
	if d == unit {
		return "1 " + name
	}
	return fmt.Sprintf("%d %ss", d/unit, name)
}
