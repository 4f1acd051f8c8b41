package api

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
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

const tokenMark = "after "

func (in pageInput) request() (paging.Request, error) {
	request := paging.Request{Size: cmp.Or(in.MaxResults, defaultPageSize)}
	if in.NextToken != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(in.NextToken)
		after, marked := strings.CutPrefix(string(decoded), tokenMark)
		if err != nil || !marked {
			return request, fault.Invalid.Errorf("") // AWS gives no message either
		}
		request.After = &after
	}
	return request, nil
}

// paginate cuts a page out of all, newest first.
func paginate[T, Item any](in pageInput, all []T, positionOf func(T) string, view func(T) Item) (page[Item], error) {
	request, err := in.request()
	if err != nil {
		return page[Item]{}, err
	}
	items, next := paging.Cut(request, all, positionOf, view)
	result := page[Item]{Items: items}
	if next != "" {
		result.NextToken = nullable(base64.RawURLEncoding.EncodeToString([]byte(tokenMark + next)))
	}
	return result, nil
}
