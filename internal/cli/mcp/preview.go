package mcp

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/control"
)

const previewDescription = `Get a URL at which the user's browser can open a web server that runs in the machine, WebSockets included.
Anyone who has the URL can use that port, so give it only to the user. It ends with the machine.`

type previewInput struct {
	Port    int `json:"port" jsonschema:"the port that the server listens on"`
	Minutes int `json:"minutes,omitempty" jsonschema:"how long the URL lasts; 60 by default"`
}

type previewOutput struct {
	URL       string `json:"url"`
	ExpiresAt string `json:"expires_at"`
}

func (m *machine) preview(ctx context.Context, in previewInput) (out previewOutput, err error) {
	const maxMinutes = control.MaxPreviewSeconds / 60
	if in.Port < 1 || in.Port > math.MaxUint16 || in.Minutes < 0 || in.Minutes > maxMinutes {
		return out, fmt.Errorf("port must be from 1 to %d, and minutes from 1 to %d", math.MaxUint16, maxMinutes)
	}
	err = m.use(ctx, func(vm *client.MicroVM) error {
		link, err := vm.CreatePreview(ctx, uint16(in.Port), time.Duration(in.Minutes)*time.Minute)
		out = previewOutput{link.URL, link.ExpiresAt.Format(time.RFC3339)}
		return err
	})
	return out, err
}
