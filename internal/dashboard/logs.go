package dashboard

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

const pageLines = 500

// logQuery reads a request's choices, and keeps them to what the viewer may see.
func (d *Dashboard) logQuery(v viewer, r *http.Request) (query monitor.LogQuery, err error) {
	given := r.URL.Query()
	query = monitor.LogQuery{Image: given.Get("image"), MicroVM: given.Get("microvm"), Counted: given.Get("counted") != ""}
	// The log store is shared with other processes, whose sources have other forms.
	_, isARN := arn.Parse(query.Image)
	if vm, err := d.microVM(v, query.MicroVM); err == nil {
		query.Image, query.Source = vm.Version.ARN, vm.Version.LogSource
	} else if query.Image != "" && !isARN || !d.options.Control.MayUse(v.Caller, query.Image) {
		return query, refuse(http.StatusNotFound, "There is no such sandbox.")
	}
	if v.Confined {
		query.Visible = func(microVM string) bool { return d.options.Control.Sees(v.everywhere(), microVM) }
	}
	if given.Get("mode") == "pattern" {
		query.Pattern = given.Get("search")
	} else {
		query.Search = given.Get("search")
	}
	for name, bound := range map[string]*time.Time{"since": &query.Since, "until": &query.Until} {
		if text := given.Get(name); text != "" {
			if *bound, err = time.Parse(time.RFC3339, text); err != nil {
				return query, refuse(http.StatusBadRequest, "%.100q is not a time such as 2026-01-31T12:00:00Z.", text)
			}
		}
	}
	if !query.Until.IsZero() && query.Until.Before(query.Since) {
		return query, refuse(http.StatusBadRequest, "The time range ends before it begins.")
	}
	return query, nil
}

func (d *Dashboard) logs(v viewer, r *http.Request) (any, error) {
	query, err := d.logQuery(v, r)
	if err != nil {
		return nil, err
	}
	query.Limit = pageLines
	query.After, _ = strconv.ParseInt(r.URL.Query().Get("after"), 10, 64) // with neither, the newest lines
	query.Before, _ = strconv.ParseInt(r.URL.Query().Get("before"), 10, 64)

	page, err := d.options.Monitor.Logs(r.Context(), query)
	for i, line := range page.Lines {
		page.Lines[i].Message = termtext.Clean(line.Message)
	}
	return page, err
}

// downloadLogs sends every line that matches, as text that is safe to print in a terminal.
func (d *Dashboard) downloadLogs(w http.ResponseWriter, v viewer, r *http.Request) error {
	query, err := d.logQuery(v, r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Disposition", "attachment")
	out, begun := bufio.NewWriter(w), false
	err = d.options.Monitor.EachLine(r.Context(), query, func(line monitor.LogLine) error {
		begun = true
		_, err := fmt.Fprintln(out, line.Time.Format("2006-01-02T15:04:05.000Z"), arn.ImageName(line.Image), cmp.Or(line.MicroVM, "build"),
			line.Stream, strings.ReplaceAll(termtext.Clean(line.Message), "\n", "␊"))
		return err
	})
	if err = cmp.Or(err, out.Flush()); err != nil && begun {
		panic(http.ErrAbortHandler) // so that the browser does not take a part for the whole
	}
	return err
}
