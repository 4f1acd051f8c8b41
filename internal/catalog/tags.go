package catalog

import (
	"context"
	"maps"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxTags = 50

func checkTags(tags map[string]string) error {
	if len(tags) > maxTags {
		return fault.Invalid.Errorf("A resource cannot have more than %d tags.", maxTags)
	}
	return nil
}

// Tag sets and removes tags of an image or a connector, and returns all that it then has.
// With nothing to change it is a read.
func (c *Catalog) Tag(ctx context.Context, resource arn.ARN, set map[string]string, remove []string) (map[string]string, error) {
	tags, put, err := c.retag(resource, set, remove)
	if err != nil || put == nil {
		return tags, err
	}
	return write(ctx, c, func(w *writer) (map[string]string, error) {
		tags, put, err := c.retag(resource, set, remove) // it may have changed meanwhile
		if err != nil || put == nil {
			return tags, err
		}
		return tags, put(w)
	})
}

// retag returns a resource's new tags and what commits them, which is nil if they are the same.
func (c *Catalog) retag(resource arn.ARN, set map[string]string, remove []string) (tags map[string]string, put func(*writer) error, err error) {
	var old map[string]string
	tags = map[string]string{}
	switch resource.Kind {
	case arn.KindImage:
		var image Image
		image, err = c.Image(resource.String())
		old, image.Tags = image.Tags, tags
		put = func(w *writer) error { return w.putImage(image, nil) }
	case arn.KindConnector:
		var connector Connector
		connector, err = c.findConnector(resource.Region, resource.String())
		old, connector.Tags = connector.Tags, tags
		put = func(w *writer) error { return w.putConnector(connector, nil) }
	default:
		err = fault.NotFound.Errorf("Resource not found: %s", resource)
	}
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(tags, old)
	maps.Copy(tags, set)
	for _, key := range remove {
		delete(tags, key)
	}
	if maps.Equal(tags, old) {
		put = nil
	}
	return tags, put, checkTags(tags)
}
