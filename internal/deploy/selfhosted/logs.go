package selfhosted

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// LogReader is a [logs.Reader] for a remote server.
type LogReader struct {
	server *Server
	query  logs.Query
}

// NewLogReader takes a query whose Source is an image's ARN.
func (s *Server) NewLogReader(query logs.Query) *LogReader { return &LogReader{s, query} }

// Next returns some more lines, or none if there are no more for now.
func (r *LogReader) Next(ctx context.Context) ([]logs.Line, error) {
	query := url.Values{"since": {r.query.Since.UTC().Format(time.RFC3339Nano)}, "after": {strconv.FormatInt(r.query.After, 10)}, "microvmId": {r.query.MicroVM}}
	var page wire.Logs
	if err := r.server.call(ctx, http.MethodGet, "/images/"+url.PathEscape(r.query.Source)+"/logs?"+query.Encode(), caller.Payload{}, &page); err != nil {
		return nil, err
	}
	r.query.After = page.Cursor
	lines := make([]logs.Line, len(page.Lines))
	for i, line := range page.Lines {
		lines[i] = logs.Line{Source: r.query.Source, Time: line.Time, MicroVM: line.MicroVM, Stream: line.Stream, Text: line.Message}
	}
	return lines, nil
}
