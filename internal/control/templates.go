package control

import (
	"context"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// OpBuildTemplate names the build of a template in the audit.
const OpBuildTemplate = "BuildTemplate"

// MayBuild refuses a limited key, as a deploy does.
func (s *Service) MayBuild(call *Call) error {
	if call.Caller.Limited() {
		return fault.Denied.Errorf("The key %s is confined, or limited to certain images, so it cannot build templates. Use a key that can deploy.", call.Caller.Name)
	}
	return nil
}

// CheckTemplate says why the caller could not build a template of that name now.
func (s *Service) CheckTemplate(call *Call, name string) error {
	if err := s.MayBuild(call); err != nil {
		return err
	}
	if _, err := s.Catalog.TemplateTarget(call.Region, name); err != nil {
		return err
	}
	// An image's name comes before a sandbox's, so a new template would hide a sandbox of that name.
	if image, err := s.FindImage(call, name); !fault.NotFound.Has(err) && !image.Template {
		return catalog.ErrNotTemplate(name)
	}
	return nil
}

// BuildTemplate starts building a template's next version.
func (s *Service) BuildTemplate(ctx context.Context, call *Call, template catalog.Template, upload *catalog.Upload) (err error) {
	call.Operation, call.Resource = OpBuildTemplate, arn.Image(template.Region, template.Name)
	defer s.audit(ctx, call, &err)
	if auth.IsRevoked(ctx) {
		return auth.ErrRevoked
	}
	if err := s.CheckTemplate(call, template.Name); err != nil {
		return err
	}
	return s.Catalog.BuildTemplate(ctx, template, upload)
}
