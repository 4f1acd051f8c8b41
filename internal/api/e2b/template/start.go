package template

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	_ "embed"

	"github.com/distribution/reference"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxSteps = 500

//go:embed setup.sh
var setupScript string

// Definition is what a template is made of. It has either FromImage or FromTemplate.
type Definition struct {
	FromImage         string    `json:"fromImage"`
	FromImageRegistry *Registry `json:"fromImageRegistry"`
	FromTemplate      string    `json:"fromTemplate"`
	Steps             []Step    `json:"steps"`
	StartCmd          string    `json:"startCmd"`
	ReadyCmd          string    `json:"readyCmd"`
	// Force pulls the base again, and uses no cached step.
	Force bool `json:"force"`
}

// Registry is a login for the registry of FromImage. It is used for one build, and never stored.
type Registry struct {
	Type               string `json:"type"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	ServiceAccountJSON string `json:"serviceAccountJson"`
}

func (r *Registry) login(host string) (buildspec.Login, error) {
	switch {
	case r == nil:
		return buildspec.Login{}, nil
	case r.Type == "registry":
		return buildspec.Login{Host: host, User: r.Username, Password: r.Password}, nil
	case r.Type == "gcp":
		return buildspec.Login{Host: host, User: "_json_key", Password: r.ServiceAccountJSON}, nil
	default:
		return buildspec.Login{}, fault.Invalid.Errorf("A fromImageRegistry of the type %.40q is not supported. Give fromImage a username and a password: "+
			"for ECR, AWS and what `aws ecr get-login-password` prints.", r.Type)
	}
}

// A plan is a definition on its way to the catalog.
type plan struct {
	catalog.Template
	dockerfile
	// parentMiB is zero without a parent.
	parentMiB int
	// release lets the parent be deleted again.
	release func()
}

// Start begins to build. If it fails, it may be called again.
func (s *Service) Start(ctx context.Context, call *control.Call, templateID, buildID string, definition Definition) (err error) {
	b, err := s.findBuild(call, templateID, buildID)
	if err != nil {
		return err
	}
	if !b.setStarted(true) {
		return fault.Conflict.Errorf("The build %s has been started already.", b.id)
	}
	p := &plan{release: func() {}}
	defer func() {
		if err != nil {
			p.release()
			b.setStarted(false)
		}
	}()
	if err := s.makePlan(call, p, b, definition); err != nil {
		return err
	}
	upload, err := s.control.Catalog.NewUpload(ctx, 0)
	if err != nil {
		return err
	}
	defer upload.Close()
	if err := s.writeContext(upload, call, &p.dockerfile, definition.Steps); err != nil {
		return err
	}
	if p.hasNewline {
		p.Additions.Build.Args = map[string]string{newlineArg: "\n"}
	}
	release, stepOfLine := p.release, p.steps
	p.Print, p.Ended = b.print, func(version *catalog.Version) {
		release()
		b.end(reasonOf(version, stepOfLine))
	}
	return s.control.BuildTemplate(ctx, call, p.Template, upload)
}

// makePlan fills in all but the steps.
func (s *Service) makePlan(call *control.Call, p *plan, b *build, definition Definition) (err error) {
	p.Region, p.Name, p.Fresh = call.Region, b.name, definition.Force
	p.Config = catalog.Config{
		BaseImageARN: arn.BaseImage(call.Region), BuildRoleARN: "arn:aws:iam::" + arn.LocalAccount + ":role/sandpit-template",
		CodeArtifact: catalog.CodeArtifact{URI: "upload://template/" + b.name},
	}
	p.Additions.Setuid, p.Additions.Build.NoApp = true, true
	p.Startup = engine.Startup{Start: definition.StartCmd, Ready: definition.ReadyCmd}
	switch text := definition.StartCmd + definition.ReadyCmd; {
	case len(text) > maxLineBytes || buildspec.CheckText(text) != nil:
		err = fault.Invalid.Errorf("The start and ready commands must be text of at most %d KiB. Put a longer one in a file, and copy the file.", maxLineBytes>>10)
	case len(definition.Steps) > maxSteps:
		err = fault.Invalid.Errorf("A template may have at most %d steps. Join some of them.", maxSteps)
	case (definition.FromImage == "") == (definition.FromTemplate == ""):
		err = fault.Invalid.Errorf("Give either fromImage or fromTemplate.")
	case definition.FromImage != "":
		err = p.useImage(definition.FromImage, definition.FromImageRegistry)
	case definition.FromImageRegistry != nil:
		err = fault.Invalid.Errorf("fromImageRegistry is a login for fromImage, and cannot go with fromTemplate.")
	default:
		err = s.useParent(call, p, definition.FromTemplate)
	}
	if err != nil {
		return err
	}
	baseline, err := b.needs.baseline(p.parentMiB)
	p.Config.Resources = []catalog.Resources{{MemoryMiB: baseline}}
	return err
}

func (p *plan) useImage(image string, registry *Registry) error {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return fault.Invalid.Errorf("%.300q cannot name an image. Give a name such as python:3.12 or ghcr.io/owner/image:tag.", image)
	}
	p.fromImage(named.String())
	p.Additions.Build.Login, err = registry.login(reference.Domain(named))
	return err
}

func (s *Service) useParent(call *control.Call, p *plan, name string) error {
	image, number, err := s.find(call, name)
	if err != nil {
		return err
	}
	parent, release, err := s.control.Catalog.Acquire(image.ARN, number)
	if err != nil {
		return err
	}
	p.release = release
	version := image.Version(parent.Version)
	switch {
	case parent.Copied:
		return fault.Invalid.Errorf("%s is a snapshot, and fromTemplate cannot build on one. Name the template that its sandbox came from.", name)
	case version == nil:
		return fault.Conflict.Errorf("%s has just been built again. Try again.", name)
	}
	p.inherit(parent.Image, version.Config)
	return nil
}

// inherit keeps the parent's rules whatever the template says. It keeps what the parent starts, unless the template has a start command.
func (p *plan) inherit(parent engine.Image, config catalog.Config) {
	p.ParentDisk, p.ParentBundle, p.parentMiB = parent.Files.Disk(), parent.Bundle.ID, parent.MemoryMiB
	p.Config.OSCapabilities, p.Config.Logging, p.Config.EgressConnectors = config.OSCapabilities, config.Logging, config.EgressConnectors
	p.Additions.Egress = parent.Egress
	if parent.HasEgress && parent.Egress.IsZero() { // its rules have been lost
		p.Additions.Egress.Restricted = true
	}
	app := parent.App
	if p.Startup.Start != "" {
		app.Args = nil
	} else {
		p.Config.Hooks, p.Additions.Build.NoApp = config.Hooks, len(app.Args) == 0
		p.Startup.Start, p.Startup.Ready = parent.Startup.Start, cmp.Or(p.Startup.Ready, parent.Startup.Ready)
		if p.Startup.Start != "" {
			p.Startup.User, p.Startup.Dir = cmp.Or(parent.Startup.User, app.User, "0"), cmp.Or(parent.Startup.Dir, app.WorkingDir, "/")
		}
	}
	p.fromParent(app)
}

// writeContext translates the steps, and writes the zip to build.
func (s *Service) writeContext(upload *catalog.Upload, call *control.Call, d *dockerfile, steps []Step) error {
	context := &buildContext{Writer: zip.NewWriter(bufio.NewWriterSize(upload, 1<<20))}
	var stageErr error // which need not be the caller's fault
	d.stage = func(dir string, step Step) (source, destination string, _ error) {
		stageErr = s.uploads.read(uploadKey{call.Caller.ID, step.FilesHash}, func(files []*zip.File) (err error) {
			source, destination, err = context.stage(dir, files, step.Args[0], step.Args[1])
			return err
		})
		return source, destination, stageErr
	}
	for i, step := range steps {
		if err := d.addStep(step); err != nil {
			return cmp.Or(stageErr, fault.Invalid.Errorf("Step %d, %.20q, cannot be built: %v.", i+1, step.Type, err))
		}
	}
	if err := context.addText(setupFile, setupScript); err != nil {
		return err
	}
	if err := context.addText(artifact.Dockerfile, d.text()); err != nil {
		return err
	}
	return context.Close()
}
