package api

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/paging"
)

type imageInput struct {
	ImageIdentifier string `json:"imageIdentifier"`
}

type createImageInput struct {
	wire.Config
	Name        string            `json:"name"`
	Tags        map[string]string `json:"tags"`
	ClientToken string            `json:"clientToken"`
}

type updateImageInput struct {
	imageInput
	wire.Config
	ClientToken string `json:"clientToken"`
}

type listImagesInput struct {
	pageInput
	NameFilter string `json:"nameFilter"`
}

type imageSummary struct {
	ARN          string        `json:"imageArn"`
	Name         string        `json:"name"`
	ID           string        `json:"id"`
	State        catalog.State `json:"state"`
	LatestActive nullable      `json:"latestActiveImageVersion"`
	LatestFailed nullable      `json:"latestFailedImageVersion"`
	CreatedAt    timestamp     `json:"createdAt"`
}

type imageOutput struct {
	imageSummary
	Tags      map[string]string `json:"tags"`
	UpdatedAt timestamp         `json:"updatedAt"`
}

// imageDetail describes an image with the version that is being built.
type imageDetail struct {
	imageSummary
	wire.Config
	ImageVersion string    `json:"imageVersion"`
	UpdatedAt    timestamp `json:"updatedAt"`
	// AWS sends these two, always null.
	BuildPhaseOverrides nullable `json:"buildPhaseOverrides"`
	RoleConfiguration   nullable `json:"roleConfiguration"`
}

type createdImage struct {
	imageDetail
	Tags map[string]string `json:"tags"`
}

type deleteOutput struct {
	ImageIdentifier string        `json:"imageIdentifier"`
	ImageVersion    string        `json:"imageVersion,omitempty"`
	State           catalog.State `json:"state"`
}

func summaryOf(image catalog.Image) imageSummary {
	return imageSummary{
		image.ARN, image.Name, image.ID, image.State,
		nullable(image.LatestActive()), nullable(image.LatestFailed()), timestamp(image.CreatedAt),
	}
}

func detailOf(image catalog.Image) imageDetail {
	newest := image.Versions[len(image.Versions)-1]
	return imageDetail{imageSummary: summaryOf(image), Config: wireConfig(newest.Config), ImageVersion: newest.Name, UpdatedAt: timestamp(image.UpdatedAt)}
}

// tagsOrNull is for the replies that have null, not {}, for no tags.
func tagsOrNull(tags map[string]string) map[string]string {
	if len(tags) == 0 {
		return nil
	}
	return tags
}

func (s *server) createImage(c call, in createImageInput) (json.RawMessage, error) {
	c.Resource = arn.Image(c.Region, in.Name)
	return s.Control.Once(c.Call, control.ByClientToken(in.ClientToken, in), func() (any, error) {
		if err := s.Control.CheckEgressConnectors(c.Call, in.EgressConnectors); err != nil {
			return createdImage{}, err
		}
		image, err := s.Catalog.Create(c.request.Context(), c.Region, in.Name, StoredConfig(in.Config), in.Tags)
		if err != nil {
			return createdImage{}, err
		}
		return createdImage{detailOf(image), tagsOrNull(image.Tags)}, nil
	})
}

func (s *server) updateImage(c call, in updateImageInput) (json.RawMessage, error) {
	return s.Control.Once(c.Call, control.ByClientToken(in.ClientToken, in), func() (any, error) {
		imageARN, err := s.Control.ImageARN(c.Call, in.ImageIdentifier)
		if err == nil {
			err = s.Control.CheckEgressConnectors(c.Call, in.EgressConnectors)
		}
		if err != nil {
			return imageDetail{}, err
		}
		image, err := s.Catalog.Update(c.request.Context(), imageARN, StoredConfig(in.Config))
		if err != nil {
			return imageDetail{}, err
		}
		return detailOf(image), nil
	})
}

func (s *server) image(c call, identifier string) (catalog.Image, error) {
	imageARN, err := s.Control.ImageARN(c.Call, identifier)
	if err != nil {
		return catalog.Image{}, err
	}
	return s.Catalog.Image(imageARN)
}

func (s *server) getImage(c call, in imageInput) (imageOutput, error) {
	image, err := s.image(c, in.ImageIdentifier)
	if image.Tags == nil {
		image.Tags = map[string]string{}
	}
	return imageOutput{summaryOf(image), image.Tags, timestamp(image.UpdatedAt)}, err
}

// listImages filters after it cuts the page, as AWS does, so a page can be empty and not the last.
func (s *server) listImages(c call, in listImagesInput) (page[imageSummary], error) {
	images := slices.DeleteFunc(s.Catalog.Images(c.Region), func(image catalog.Image) bool { return !s.Control.MayUse(c.Caller, image.ARN) })
	found, err := paginate(in.pageInput, images,
		func(image catalog.Image) string { return paging.Position(image.CreatedAt, image.ID) }, summaryOf)
	found.Items = slices.DeleteFunc(found.Items, func(image imageSummary) bool { return !strings.Contains(image.Name, in.NameFilter) })
	return found, err
}

func (s *server) deleteImage(c call, in imageInput) (deleteOutput, error) {
	imageARN, err := s.Control.ImageARN(c.Call, in.ImageIdentifier)
	if err == nil {
		err = s.Catalog.Delete(c.request.Context(), imageARN)
	}
	return deleteOutput{ImageIdentifier: imageARN, State: catalog.Deleting}, err
}
