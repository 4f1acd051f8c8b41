package api

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/fault"
)

const defaultPageSize = 10

type pageInput struct {
	MaxResults int    `json:"maxResults"`
	NextToken  string `json:"nextToken"`
}

type page[Item any] struct {
	Items     []Item   `json:"items"`
	NextToken nullable `json:"nextToken"`
}

// position orders a list by age. A token holds the position of a page's last
// item, so that the next page is right whatever has come or gone meanwhile.
func position(created time.Time, id string) string {
	return fmt.Sprintf("%020d %s", created.UnixNano(), id)
}

const tokenMark = "after "

// paginate cuts a page out of all, newest first.
func paginate[T, Item any](in pageInput, all []T, positionOf func(T) string, view func(T) Item) (page[Item], error) {
	type placed struct {
		position string
		value    T
	}
	decoded, err := base64.RawURLEncoding.DecodeString(in.NextToken)
	after, marked := strings.CutPrefix(string(decoded), tokenMark)
	if in.NextToken != "" && (err != nil || !marked) {
		return page[Item]{}, fault.Invalid.Errorf("") // AWS gives no message either
	}
	var rest []placed
	for _, value := range all {
		if p := positionOf(value); in.NextToken == "" || p < after {
			rest = append(rest, placed{p, value})
		}
	}
	slices.SortFunc(rest, func(a, b placed) int { return strings.Compare(b.position, a.position) })

	result := page[Item]{Items: []Item{}}
	if size := cmp.Or(in.MaxResults, defaultPageSize); len(rest) > size {
		rest = rest[:size]
		result.NextToken = nullable(base64.RawURLEncoding.EncodeToString([]byte(tokenMark + rest[size-1].position)))
	}
	for _, p := range rest {
		result.Items = append(result.Items, view(p.value))
	}
	return result, nil
}
