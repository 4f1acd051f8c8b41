package guestcalls

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/byterange"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var (
	errNotSatisfiable  = errors.New("the range is not in the file")
	errMalformedAnswer = errors.New("the MicroVM's init did not describe one file")
)

func requestedRange(r *http.Request) (guest.Range, error) {
	query := r.URL.Query()
	if !query.Has("offset") && !query.Has("length") {
		return byterange.Parse(byterange.Header(r))
	}
	offset, offsetErr := strconv.ParseInt(cmp.Or(query.Get("offset"), "0"), 10, 64)
	length, lengthErr := strconv.ParseInt(cmp.Or(query.Get("length"), "-1"), 10, 64)
	switch {
	case byterange.Header(r) != "":
		return guest.Range{}, fault.Invalid.Errorf("Give either a Range header, or offset and length")
	case offsetErr != nil, lengthErr != nil, length < 0 && query.Has("length"):
		return guest.Range{}, fault.Invalid.Errorf("offset and length must be whole numbers of bytes, and only offset may be negative")
	}
	return guest.Range{Offset: offset, Length: length}, nil
}

func getFileRange(w http.ResponseWriter, c Call) error {
	request, err := fileRequest(c, guest.ReadRange)
	if err != nil {
		return err
	}
	if request.Range, err = requestedRange(c.Request); err != nil {
		return err
	}
	size := int64(-1)
	err = download(w, c, "application/octet-stream", func(body *downloadBody) error {
		err := c.Guest.CallFiles(c.Request.Context(), request, func(entry tree.Entry, content io.Reader) error {
			if size >= 0 || entry.Size < 0 {
				return errMalformedAnswer
			}
			size = entry.Size
			offset, length := request.Range.Within(size)
			if length > tree.MaxBytes {
				return fault.Invalid.Errorf("A range may have at most %d GiB", tree.MaxBytes>>30)
			}
			w.Header().Set(wire.FileSizeHeader, strconv.FormatInt(size, 10))
			if byterange.Header(c.Request) != "" {
				if length == 0 {
					return errNotSatisfiable
				}
				body.status = http.StatusPartialContent
				w.Header().Set("Content-Range", byterange.ContentRange(offset, length, size))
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
	w.Header().Set("Content-Range", byterange.ContentRange(0, 0, size))
	return fault.Invalid.Named(wire.RangeNotSatisfiable, "The range has none of the file's %d bytes", size)
}
