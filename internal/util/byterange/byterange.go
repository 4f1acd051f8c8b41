// Package byterange reads HTTP's requests for a part of a guest's file.
package byterange

import (
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var byteRange = regexp.MustCompile(`^(?i:bytes)=(\d*)-(\d*)$`)

// Header is empty if it must be ignored: no reply has a validator, so no If-Range matches.
//
// https://www.rfc-editor.org/rfc/rfc9110#name-range-requests
func Header(r *http.Request) string {
	if r.Header.Get("If-Range") != "" {
		return ""
	}
	return r.Header.Get("Range")
}

// Parse reads a Range header that asks for one range.
func Parse(header string) (guest.Range, error) {
	if match := byteRange.FindStringSubmatch(header); match != nil {
		first, _ := strconv.ParseInt(match[1], 10, 64) // 0 if it is empty, and the largest if it is too large
		last, _ := strconv.ParseInt(match[2], 10, 64)
		switch hasFirst, hasLast := match[1] != "", match[2] != ""; {
		case hasFirst && !hasLast:
			return guest.Range{Offset: first, Length: -1}, nil
		case !hasFirst && hasLast:
			return guest.Range{Offset: -last, Length: last}, nil
		case hasFirst && first <= last:
			return guest.Range{Offset: first, Length: min(last-first, math.MaxInt64-1) + 1}, nil
		}
	}
	return guest.Range{}, fault.Invalid.Errorf("Range must be one range of bytes, as in bytes=0-99, bytes=100- or bytes=-100")
}

// ContentRange returns that header of a reply. An empty part is one that cannot be satisfied.
func ContentRange(offset, length, size int64) string {
	if length == 0 {
		return fmt.Sprintf("bytes */%d", size)
	}
	return fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, size)
}
