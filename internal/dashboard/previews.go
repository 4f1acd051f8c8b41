package dashboard

import (
	"cmp"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/control"
)

type preview struct {
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	Port      uint16    `json:"port"`
	ExpiresAt time.Time `json:"expiresAt"`
}

type previewList struct {
	Previews []preview `json:"previews"`
}

func (d *Dashboard) listPreviews(v viewer, r *http.Request) (any, error) {
	call := d.callOn(v, r, r.PathValue("id"))
	links, err := d.options.Control.ListPreviews(r.Context(), call, r.PathValue("id"))
	list := previewList{[]preview{}}
	for _, link := range links {
		list.Previews = append(list.Previews, preview{link.ID, d.options.Control.Previews.URL(link, r.Host), link.Port, link.ExpiresAt})
	}
	return list, failureOf(call, err)
}

type newPreview struct {
	Port    int      `json:"port"`
	Seconds *float64 `json:"seconds"`
}

func (d *Dashboard) createPreview(r *http.Request, call *control.Call, in newPreview) (any, error) {
	lasts, err := durationOf("Lasts for", in.Seconds, time.Second, control.MaxPreviewSeconds*time.Second)
	if err == nil {
		seconds := cmp.Or(int(lasts.Seconds()), control.DefaultPreviewSeconds)
		_, err = d.options.Control.CreatePreview(r.Context(), call, r.PathValue("id"), in.Port, &seconds)
	}
	return struct{}{}, err
}

func (d *Dashboard) revokePreview(r *http.Request, call *control.Call, _ struct{}) (any, error) {
	return struct{}{}, d.options.Control.RevokePreview(r.Context(), call, r.PathValue("id"), r.PathValue("preview"))
}
