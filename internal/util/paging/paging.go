// Package paging cuts lists into pages. A page begins after the position of the last item before it,
// so it is right whatever has come or gone meanwhile.
package paging

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Position orders a list by age.
func Position(created time.Time, id string) string {
	return fmt.Sprintf("%020d %s", created.UnixNano(), id)
}

// Request asks for one page.
type Request struct {
	// After is nil for the first page.
	After       *string
	Size        int
	OldestFirst bool
}

// Cut returns a page, which is never nil, and the position that the next one begins after. That is empty if there is none.
func Cut[T, Item any](request Request, all []T, positionOf func(T) string, view func(T) Item) (page []Item, next string) {
	compare := strings.Compare
	if !request.OldestFirst {
		compare = func(a, b string) int { return strings.Compare(b, a) }
	}
	type placed struct {
		position string
		value    T
	}
	var rest []placed
	for _, value := range all {
		if position := positionOf(value); request.After == nil || compare(position, *request.After) > 0 {
			rest = append(rest, placed{position, value})
		}
	}
	slices.SortFunc(rest, func(a, b placed) int { return compare(a.position, b.position) })
	if len(rest) > request.Size {
		rest, next = rest[:request.Size], rest[request.Size-1].position
	}
	page = make([]Item, len(rest))
	for i, p := range rest {
		page[i] = view(p.value)
	}
	return page, next
}
