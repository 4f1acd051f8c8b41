package dashboard

import (
	"net/http"
	"slices"

	"github.com/sandpit/sandpit/internal/monitor"
)

type charts struct {
	Activity []monitor.Activity `json:"activity"`
	Filters  []monitor.Filter   `json:"filters"`
}

func (d *Dashboard) charts(v viewer, r *http.Request) (any, error) {
	image, watching := r.URL.Query().Get("image"), d.options.Monitor
	wanted := func(imageARN string) bool { return image == "" || image == imageARN }
	all := charts{
		Activity: watching.Activity(),
		Filters:  slices.DeleteFunc(watching.Filters(), func(filter monitor.Filter) bool { return !wanted(filter.Image) || !v.SeesAllOf(filter.Image) }),
	}
	if image != "" || v.Limited() {
		var ids []string
		for _, vm := range d.visible(v) {
			if wanted(vm.Version.ARN) {
				ids = append(ids, vm.ID)
			}
		}
		all.Activity = watching.ActivityOf(ids)
	}
	return all, nil
}
