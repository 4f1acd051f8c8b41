package api

import (
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/catalog"
)

// listOwnImages says what AWS's list cannot: which images are saves, whose they are, and how large.
func (s *server) listOwnImages(c call) (any, error) {
	listed := wire.Images{Images: []wire.ListedImage{}}
	for _, image := range s.Control.Images(c.Call) {
		listed.Images = append(listed.Images, listedImageOf(image))
	}
	return listed, nil
}

func listedImageOf(image catalog.Image) wire.ListedImage {
	listed := wire.ListedImage{
		Name: image.Name, ARN: image.ARN, State: wire.State(image.State), Saved: image.Saved, Owner: image.SavedBy.Name,
		Version: image.LatestActive(), Versions: []string{}, UpdatedAt: image.UpdatedAt.UTC(),
	}
	for _, version := range image.Versions {
		listed.Versions, listed.Origin = append(listed.Versions, version.Name), version.Origin
		if version.Name == listed.Version && version.Sizes != nil {
			listed.Bytes = version.Sizes.Code + version.Sizes.Memory
		}
	}
	return listed
}

func (s *server) removeImage(c call) (any, error) {
	return empty{}, s.Control.RemoveImage(c.request.Context(), c.Call, c.request.PathValue("image"), c.request.URL.Query().Get("version"))
}

func (s *server) getUsage(c call) (any, error) {
	used, err := s.Control.Usage(c.Call)
	quota := c.Caller.Quota
	return wire.Usage{
		MicroVMs: wire.Use{Used: used.MicroVMs, Quota: quota.MicroVMs}, Saves: wire.Use{Used: used.Saves, Quota: quota.Saves},
		MemoryMiB: wire.Use{Used: used.MemoryMiB, Quota: quota.MemoryMiB}, DiskMiB: wire.Use{Used: used.DiskMiB, Quota: quota.DiskMiB},
		LaunchesPerMinute: quota.LaunchesPerMinute,
	}, err
}
