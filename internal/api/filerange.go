package api

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var (
	byteRange          = regexp.MustCompile(`^(?i:bytes)=(\d*)-(\d*)$`)
	errNotSatisfiable  = errors.New("the range is not in the file")
	errMalformedAnswer = errors.New("the MicroVM's init did not describe one file")
)

// rangeHeader is empty if it must be ignored: no reply has a validator, so no If-Range matches.
//
// https://www.rfc-editor.org/rfc/rfc9110#name-range-requests
func rangeHeader(r *http.Request) string {
	if r.Header.Get("If-Range") != "" {
		return ""
	}
	return r.Header.Get("Range")
}

func parseRangeHeader(header string) (guest.Range, error) {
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

func requestedRange(r *http.Request) (guest.Range, error) {
	query := r.URL.Query()
	if !query.Has("offset") && !query.Has("length") {
		return parseRangeHeader(rangeHeader(r))
	}
	offset, offsetErr := strconv.ParseInt(cmp.Or(query.Get("offset"), "0"), 10, 64)
	length, lengthErr := strconv.ParseInt(cmp.Or(query.Get("length"), "-1"), 10, 64)
	switch {
	case rangeHeader(r) != "":
		return guest.Range{}, fault.Invalid.Errorf("Give either a Range header, or offset and length")
	case offsetErr != nil, lengthErr != nil, length < 0 && query.Has("length"):
		return guest.Range{}, fault.Invalid.Errorf("offset and length must be whole numbers of bytes, and only offset may be negative")
	}
	return guest.Range{Offset: offset, Length: length}, nil
}

func getFileRange(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	request, err := fileRequest(c, guest.ReadRange)
	if err != nil {
		return err
	}
	if request.Range, err = requestedRange(c.request); err != nil {
		return err
	}
	size := int64(-1)
	err = download(w, c, vm, "application/octet-stream", func(body *downloadBody) error {
		err := vm.CallFiles(c.request.Context(), request, func(entry tree.Entry, content io.Reader) error {
			if size >= 0 || entry.Size < 0 {
				return errMalformedAnswer
			}
			size = entry.Size
			offset, length := request.Range.Within(size)
			if length > tree.MaxBytes {
				return fault.Invalid.Errorf("A range may have at most %d GiB", tree.MaxBytes>>30)
			}
			w.Header().Set(wire.FileSizeHeader, strconv.FormatInt(size, 10))
			if rangeHeader(c.request) != "" {
				if length == 0 {
					return errNotSatisfiable
				}
				body.status = http.StatusPartialContent
				w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, size))
			}
			return tree.CopyContent(body, tree.Entry{Name: request.Path, Size: length}, content)
		})
		if err == nil && size < 0 {
			return errMalformedAnswer
		}
		return err
	})
	if !errors.Is(err, errNotSatisfiable) {
		return err
	}
	w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", size))
	message := fmt.Sprintf("The range has none of the file's %d bytes", size)
	apiError{http.StatusRequestedRangeNotSatisfiable, wire.RangeNotSatisfiable, messageBody{nullable(message)}}.write(w)
	return nil
}
