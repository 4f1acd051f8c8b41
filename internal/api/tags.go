package api

import (
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/util/fault"
)

type tagsInput struct {
	Resource string            `json:"Resource"`
	Tags     map[string]string `json:"Tags"`
	TagKeys  []string          `json:"TagKeys"`
}

type tagsOutput struct {
	Tags map[string]string `json:"Tags"`
}

// tags serves all three calls, which differ only in the members that their input has.
func (s *server) tags(c call, in tagsInput) (output tagsOutput, err error) {
	resource, _ := arn.Parse(in.Resource) // the model's pattern has passed it
	switch {
	case resource.Kind == arn.KindImage:
		in.Resource, err = s.Control.ImageARN(c.Call, in.Resource)
		resource, _ = arn.Parse(in.Resource)
	case resource.Account != arn.LocalAccount:
		err = c.NotAuthorized(in.Resource)
	case !c.SeesRegion(resource.Region):
		err = fault.NotFound.Errorf("Resource not found: %s", in.Resource)
	}
	if err == nil {
		output.Tags, err = s.Catalog.Tag(c.request.Context(), resource, in.Tags, in.TagKeys)
	}
	return output, err
}
