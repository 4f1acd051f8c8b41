package catalog

import (
	"context"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Template is what the next version of a template should be. A template is an image that belongs to no service, and lasts as a save does.
type Template struct {
	Region, Name string
	// Config must name an upload as its artifact.
	Config    Config
	Additions Additions
	Startup   engine.Startup
	TemplateBuild
}

// TemplateBuild is what only a template's build has. None of it is stored.
type TemplateBuild struct {
	// ParentDisk, unless empty, is what the Dockerfile's [buildspec.FromParent] stands for. In a fleet, it is that of ParentBundle.
	ParentDisk, ParentBundle string
	// Fresh asks the registry again for the base, and uses no cached step.
	Fresh bool
	// Print takes each line of the build. It may be called concurrently.
	Print func(line string)
	// Ended is given the version, or nil if that is gone, when the outcome is stored or the catalog is closed. It is not called if the build is refused.
	Ended func(*Version)
}

// Lasting reports whether the image outlasts `dev`.
func (i Image) Lasting() bool { return i.Saved || i.Template }

// TemplateARN is empty if no template, in any region, has the name.
func (c *Catalog) TemplateARN(name string) string {
	return c.findARN(func(image Image) bool { return image.Template && image.Name == name })
}

// TemplateTarget returns the image that a template's build would add a version to, or why it would be refused.
func (c *Catalog) TemplateTarget(region, name string) (Image, error) {
	switch image, err := c.Image(arn.Image(region, name)); {
	case !imageName().MatchString(name):
		return Image{}, fault.Invalid.Errorf("%.100q cannot name a template. Give a name of 1 to 64 letters, digits, hyphens or underscores.", name)
	case err != nil:
		image = newImage(region, name)
		image.Template = true
		return image, nil
	case !image.Template:
		return Image{}, ErrNotTemplate(name)
	case image.busy():
		return Image{}, fault.Conflict.Errorf("The template %s is being built or removed. Wait for that, or end its build with `sandpit cancel`.", name)
	default:
		image.State = Updating
		return image, nil
	}
}

// ErrNotTemplate refuses a name that a template would take from another image.
func ErrNotTemplate(name string) error {
	return fault.Invalid.Errorf("The name %s is that of a sandbox, a snapshot or another image that is not a template. Give the template another name.", name)
}

// BuildTemplate starts building a version from the zip in upload.
func (c *Catalog) BuildTemplate(ctx context.Context, t Template, upload *Upload) error {
	config := t.Config.WithDefaults(t.Region)
	if err := config.checkSettings(t.Region); err != nil {
		return err
	}
	err := c.change(ctx, func(w *writer) error {
		image, err := c.TemplateTarget(t.Region, t.Name)
		if err != nil {
			return err
		}
		sealed, err := c.seal(image, t.Additions)
		if err != nil {
			return err
		}
		c.addVersion(&image, config).Sealed = sealed
		b, err := c.newBuild(image, nil, upload.file.Name())
		if err != nil {
			return err
		}
		b.TemplateBuild, b.Image.Startup, b.Spec.Login = t.TemplateBuild, t.Startup, t.Additions.Build.Login
		return w.commitBuild(image, b, func() { c.created[t.Name] = true })
	})
	upload.taken = err == nil
	return err
}
