package api

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func (s *server) getLogs(c call) (any, error) {
	image, err := s.image(c, c.request.PathValue("image"))
	if err != nil {
		return nil, err
	}
	given := c.request.URL.Query()
	query := logs.Query{Source: image.ARN, MicroVM: given.Get("microvmId")}
	if live := image.Version(image.LatestActive()); live != nil && live.Result != nil {
		query.Source = cmp.Or(live.Result.Image.LogSource, image.ARN) // dev's are kept under their sandbox
	}
	if query.Since, err = time.Parse(time.RFC3339, cmp.Or(given.Get("since"), "1970-01-01T00:00:00Z")); err != nil {
		return nil, fault.Invalid.Errorf("since must be a time such as 2026-01-31T12:00:00Z")
	}
	if query.After, err = strconv.ParseInt(cmp.Or(given.Get("after"), "0"), 10, 64); err != nil {
		return nil, fault.Invalid.Errorf("after must be the cursor of an earlier reply")
	}

	reader := logs.NewReader(s.Logs, query)
	lines, err := s.nextVisible(c, image.ARN, reader)
	page := wire.Logs{Lines: make([]wire.Line, len(lines)), Cursor: reader.Cursor()}
	for i, line := range lines {
		page.Lines[i] = wire.Line{Time: line.Time.UTC(), MicroVM: line.MicroVM, Stream: line.Stream, Message: line.Text}
	}
	return page, err
}

// nextVisible keeps other tenants' lines, and those of builds, from a confined key. No lines still means no more for now.
func (s *server) nextVisible(c call, imageARN string, reader *logs.Reader) ([]logs.Line, error) {
	hidden := func(line logs.Line) bool { return !s.Control.Sees(c.Call, line.MicroVM) }
	for {
		lines, err := reader.Next(c.request.Context())
		if len(lines) == 0 || c.Caller.SeesAllOf(imageARN) {
			return lines, err
		}
		if lines = slices.DeleteFunc(lines, hidden); len(lines) > 0 {
			return lines, err
		}
	}
}
