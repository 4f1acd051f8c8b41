package dashboard

import (
	"net/http"
	"strconv"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

const pageLines = 500

func (d *Dashboard) logs(v viewer, r *http.Request) (any, error) {
	given := r.URL.Query()
	query := monitor.LogQuery{Image: given.Get("image"), MicroVM: given.Get("microvm"), Limit: pageLines}
	// The log store is shared with other processes, whose sources have other forms.
	if _, isARN := arn.Parse(query.Image); (query.Image != "" && !isARN) || !d.options.Control.MayUse(v.Caller, query.Image) {
		return nil, refuse(http.StatusNotFound, "There is no such sandbox.")
	}
	if v.Confined && !d.options.Control.Sees(v.everywhere(), query.MicroVM) {
		return nil, refuse(http.StatusNotFound, "This key sees only the output of its own MicroVMs. Open one of them.")
	}
	if given.Get("mode") == "pattern" {
		query.Pattern = given.Get("search")
	} else {
		query.Search = given.Get("search")
	}
	query.After, _ = strconv.ParseInt(given.Get("after"), 10, 64) // with neither, the newest lines
	query.Before, _ = strconv.ParseInt(given.Get("before"), 10, 64)

	page, err := d.options.Monitor.Logs(r.Context(), query)
	for i, line := range page.Lines {
		page.Lines[i].Message = termtext.Clean(line.Message)
	}
	return page, err
}
