package client

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
)

// ErrNoPreview is an id that none of the MicroVM's preview links has.
var ErrNoPreview = errors.New("no such preview link")

// Preview is a link to one port of a MicroVM. Whoever has its URL can open it in a browser, with no key.
type Preview struct {
	ID        string    `json:"previewId"`
	URL       string    `json:"url"`
	Port      uint16    `json:"port"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// CreatePreview makes a link that lasts for up to 7 days, or for an hour if lasts is zero.
// It ends sooner if the MicroVM does, or if the key that made it is revoked.
func (vm *MicroVM) CreatePreview(ctx context.Context, port uint16, lasts time.Duration) (Preview, error) {
	input := wire.NewPreview{Port: int(port)}
	if lasts != 0 {
		input.Seconds = new(int(math.Ceil(lasts.Seconds())))
	}
	var made wire.Preview
	err := vm.client.call(ctx, http.MethodPost, vm.path("/previews"), input, &made)
	return Preview(made), err
}

// Previews returns the links that work, oldest first.
func (vm *MicroVM) Previews(ctx context.Context) ([]Preview, error) {
	var listed wire.Previews
	if err := vm.client.call(ctx, http.MethodGet, vm.path("/previews"), nil, &listed); err != nil {
		return nil, err
	}
	previews := make([]Preview, len(listed.Previews))
	for i, preview := range listed.Previews {
		previews[i] = Preview(preview)
	}
	return previews, nil
}

// RevokePreview ends a link and cuts its connections, or fails with [ErrNoPreview].
func (vm *MicroVM) RevokePreview(ctx context.Context, id string) error {
	if id == "" { // which would name another route
		return ErrNoPreview
	}
	return vm.client.call(ctx, http.MethodDelete, vm.path("/previews/"+url.PathEscape(id)), nil, nil)
}
