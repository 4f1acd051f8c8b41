package api

import (
	"cmp"

	"github.com/sandpit/sandpit/internal/api/decode"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
)

func (s *server) fork(c call) (any, error) {
	var in wire.Fork
	if err := decode.JSON(c.request, c.operation.Name, &in); err != nil {
		return nil, err
	}
	id := c.request.PathValue("microvm")
	children, err := s.Control.Fork(c.request.Context(), c.Call, id, control.ForkRequest{
		Count: *cmp.Or(in.Count, new(1)), Payload: in.Payload, Suspended: in.Suspended, Name: in.Name,
		Idempotency: control.ByClientToken(in.ClientToken, []any{id, in}),
	})
	var output wire.Forks
	for _, vm := range children {
		output.MicroVMs = append(output.MicroVMs, wire.Child{ID: vm.ID, Endpoint: vm.Endpoint, ImageARN: vm.Version.ARN})
	}
	return output, err
}

func (s *server) save(c call) (any, error) {
	var in wire.Save
	if err := decode.JSON(c.request, c.operation.Name, &in); err != nil {
		return nil, err
	}
	image, err := s.Control.Save(c.request.Context(), c.Call, c.request.PathValue("microvm"), in.ImageName)
	return wire.Saved{ImageARN: image.ARN, ImageName: image.Name, Version: image.LatestActive(), Temporary: !s.Catalog.Lasts()}, err
}
