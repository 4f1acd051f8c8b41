package control

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const (
	// maxTenantSaveChars leaves room for the key's tag in an image's name.
	maxTenantSaveChars = 49
	removalPoll        = 50 * time.Millisecond
)

// MayUse reports whether the caller may launch and describe an image. A save may hold a customer's work,
// so a confined key gets only its own, and those that it lists.
func (s *Service) MayUse(caller auth.Caller, imageARN string) bool {
	if !caller.Confined {
		return caller.SeesAllOf(imageARN)
	}
	image, err := s.Catalog.Image(imageARN)
	if err == nil && image.Saved {
		return image.SavedBy.ID == caller.ID || caller.Lists(imageARN)
	}
	return caller.Lists(imageARN) || err == nil && len(caller.Images) == 0
}

// ownSaveName ends a tenant's name for a save with its key's tag. So tenants cannot take each other's names, or the operator's.
func ownSaveName(caller auth.Caller, name string) string {
	suffix := "--" + caller.Tag()
	return strings.TrimSuffix(name, suffix) + suffix
}

// ownSave returns the ARN of the tenant's own save that an ARN stands for, or else the same ARN.
func (s *Service) ownSave(call *Call, imageARN string) string {
	if parsed, ok := arn.Parse(imageARN); ok && call.Caller.Confined && imageARN == arn.Image(parsed.Region, parsed.Name) {
		if image, err := s.Catalog.Image(arn.Image(parsed.Region, ownSaveName(call.Caller, parsed.Name))); err == nil {
			return image.ARN
		}
	}
	return imageARN
}

// saveTarget returns the name under which the caller's save is stored.
func (s *Service) saveTarget(call *Call, region, name string) (string, error) {
	asked := arn.Image(region, name)
	call.Resource += " " + asked
	if !call.Caller.Confined {
		if !s.MayUse(call.Caller, asked) {
			return "", call.NotAuthorized(asked)
		}
		return name, nil
	}
	stored := ownSaveName(call.Caller, name)
	if len(stored) > len(ownSaveName(call.Caller, ""))+maxTenantSaveChars {
		return "", fault.Invalid.Errorf("A confined key's name for a save may have at most %d characters. Give a shorter one.", maxTenantSaveChars)
	}
	if s.ownSave(call, asked) == asked && stored != name && s.MayUse(call.Caller, asked) {
		return "", fault.Invalid.Errorf("The image %s is the operator's, and a save of that name would hide it. Save under another name.", name)
	}
	return stored, nil
}

// Images returns those that the caller may use, by name.
func (s *Service) Images(call *Call) []catalog.Image {
	images := slices.DeleteFunc(s.Catalog.AllImages(), func(image catalog.Image) bool {
		return !call.SeesRegion(image.Region) || !s.MayUse(call.Caller, image.ARN)
	})
	slices.SortFunc(images, func(a, b catalog.Image) int { return strings.Compare(a.Name+" "+a.ARN, b.Name+" "+b.ARN) })
	return images
}

// SandboxName is that of the entry in serverless.yml that an image was built from, or empty.
func (s *Service) SandboxName(image catalog.Image) string {
	if image.Owner.Sandbox == "" && s.SandboxOf != nil {
		return s.SandboxOf(image.ARN)
	}
	return image.Owner.Sandbox
}

// FindImage returns the image that the caller means by a name: a tenant's own save, else a built image, else a sandbox,
// else any save. So a save never takes the place of what others launch.
func (s *Service) FindImage(call *Call, name string) (catalog.Image, error) {
	images := s.Images(call)
	for _, matches := range []func(catalog.Image) bool{
		func(image catalog.Image) bool {
			return call.Caller.Confined && image.Name == ownSaveName(call.Caller, name)
		},
		func(image catalog.Image) bool { return image.Name == name && !image.Saved || image.ARN == name },
		func(image catalog.Image) bool { return name != "" && s.SandboxName(image) == name },
		func(image catalog.Image) bool { return image.Name == name },
	} {
		switch found := slices.DeleteFunc(slices.Clone(images), func(image catalog.Image) bool { return !matches(image) }); len(found) {
		case 0:
		case 1:
			return found[0], nil
		default:
			return catalog.Image{}, fault.Invalid.Errorf("%.100q could mean %s or %s. Give the image's name, or its ARN.", name, found[0].ARN, found[1].ARN)
		}
	}
	return catalog.Image{}, fault.NotFound.Errorf("No sandbox, image or save is named %.100q. `sandpit images` lists them.", name)
}

// RemoveImage deletes an image or, unless version is empty, one version, and waits until it is gone. Of limited keys, only
// a confined one may, and only its own saves.
func (s *Service) RemoveImage(ctx context.Context, call *Call, identifier, version string) (err error) {
	call.Operation, call.Resource = OpRemoveImage, identifier
	defer s.audit(ctx, call, &err)
	if auth.IsRevoked(ctx) {
		return auth.ErrRevoked
	}
	imageARN, err := s.ImageARN(call, identifier)
	if err != nil {
		return err
	}
	image, err := s.Catalog.Image(imageARN)
	if err != nil {
		return err
	}
	if call.Caller.Limited() && (!call.Caller.Confined || image.SavedBy.ID != call.Caller.ID) {
		return call.NotAuthorized(imageARN)
	}
	call.Resource = strings.TrimSpace(imageARN + " " + version)
	if user := s.userOf(call, imageARN, version); user != nil {
		return fault.Conflict.Errorf("The image %s is in use by %s. Terminate its MicroVMs first, the suspended ones too.", image.Name, cmp.Or(user.Name, user.ID))
	}
	if version == "" || len(image.Versions) == 1 && image.Version(version) != nil {
		err = s.Catalog.Delete(ctx, imageARN)
	} else {
		_, err = s.Catalog.DeleteVersion(ctx, imageARN, version)
	}
	if err != nil {
		return err
	}
	return s.awaitRemoval(ctx, image)
}

// userOf returns a MicroVM of an image that the caller can see, or nil. The catalog refuses for any other, in AWS's words.
func (s *Service) userOf(call *Call, imageARN, version string) *engine.Handle {
	users, _ := s.List(call, Filter{Image: imageARN, Version: version, Live: true, Page: paging.Request{Size: 1}})
	if len(users) == 0 {
		return nil
	}
	return users[0]
}

func (s *Service) awaitRemoval(ctx context.Context, removed catalog.Image) error {
	for {
		image, err := s.Catalog.Image(removed.ARN)
		has := func(state catalog.State) bool {
			return slices.ContainsFunc(image.Versions, func(v catalog.Version) bool { return v.State == state })
		}
		switch {
		case fault.NotFound.Has(err), image.ID != removed.ID:
			return nil
		case has(catalog.Deleting):
		case has(catalog.DeleteFailed):
			return fault.Unavailable.Errorf("The files of %s could not be removed. The server's log says why.", image.Name)
		default:
			return nil
		}
		if !bounded.Sleep(ctx, removalPoll) {
			return context.Cause(ctx)
		}
	}
}
