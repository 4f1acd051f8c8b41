package deploy

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/stack"
)

// Preview returns what [Deployer.Deploy] would change, and applies nothing. If a
// guard would stop that deployment, the changes come with its error.
func (d *Deployer) Preview(ctx context.Context, options Options) (changes []stack.Change, err error) {
	p, err := d.plan(ctx, options)
	if err != nil {
		return nil, err
	}
	p.bundle.Release() // no zip is uploaded
	d.noteArchitectures()
	switch {
	case p.stack == nil:
		// A change set would leave an empty stack in review, and could only say the same.
		for _, id := range p.wanted.logicalIDs() {
			changes = append(changes, stack.Change{Action: "Add", LogicalID: id, Type: p.wanted.Resources[id].Type})
		}
	case options.Force || !p.unchanged():
		if changes, err = d.previewUpdate(ctx, p); err != nil {
			return nil, err
		}
	}
	return changes, d.guard(p, options)
}

func (d *Deployer) previewUpdate(ctx context.Context, p *plan) ([]stack.Change, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, p.bundle.Template); err != nil {
		return nil, err
	}
	wanted := stack.Template{HasTransform: p.wanted.hasTransform()}
	if compact.Len() <= stack.MaxBodyBytes {
		wanted.Body = compact.String()
		return d.stack.Preview(ctx, p.stack, wanted)
	}
	// The record is empty, so that a leftover folder is not taken for a deployment.
	store := d.bucket(p.bucket)
	folder, err := store.AddFolder(ctx, p.bundle.Template, bucket.Record{})
	if err != nil {
		return nil, err
	}
	defer d.discardFolder(ctx, store, folder)
	wanted.URL = folder.TemplateURL
	return d.stack.Preview(ctx, p.stack, wanted)
}
