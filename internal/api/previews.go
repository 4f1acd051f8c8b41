package api

import (
	"github.com/sandpit/sandpit/internal/api/decode"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
)

func (s *server) createPreview(c call) (any, error) {
	var in wire.NewPreview
	if err := decode.JSON(c.request, c.operation.Name, &in); err != nil {
		return nil, err
	}
	preview, err := s.Control.CreatePreview(c.request.Context(), c.Call, c.request.PathValue("microvm"), in.Port, in.Seconds)
	if err != nil {
		return nil, err
	}
	return s.previewOutput(c, preview), nil
}

func (s *server) listPreviews(c call) (any, error) {
	previews, err := s.Control.ListPreviews(c.request.Context(), c.Call, c.request.PathValue("microvm"))
	output := wire.Previews{Previews: []wire.Preview{}}
	for _, preview := range previews {
		output.Previews = append(output.Previews, s.previewOutput(c, preview))
	}
	return output, err
}

func (s *server) revokePreview(c call) (any, error) {
	return empty{}, s.Control.RevokePreview(c.request.Context(), c.Call, c.request.PathValue("microvm"), c.request.PathValue("preview"))
}

func (s *server) previewOutput(c call, preview engine.Preview) wire.Preview {
	return wire.Preview{
		ID: preview.ID, URL: s.Control.Previews.URL(preview, c.request.Host), Port: preview.Port, CreatedAt: preview.CreatedAt, ExpiresAt: preview.ExpiresAt,
	}
}
