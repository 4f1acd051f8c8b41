package api

import (
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

// versionInput has the members of every call about one image's versions or builds.
type versionInput struct {
	imageInput
	pageInput
	ImageVersion string        `json:"imageVersion"`
	Status       catalog.State `json:"status"`
	BuildID      string        `json:"buildId"`
	Architecture string        `json:"architecture"`
	Chipset      string        `json:"chipset"`
	Generation   string        `json:"chipsetGeneration"`
}

type versionOutput struct {
	wire.Config
	ImageARN     string            `json:"imageArn"`
	ImageVersion string            `json:"imageVersion"`
	State        catalog.State     `json:"state"`
	Status       catalog.State     `json:"status"`
	StateReason  nullable          `json:"stateReason"`
	CreatedAt    timestamp         `json:"createdAt"`
	UpdatedAt    timestamp         `json:"updatedAt"`
	Tags         map[string]string `json:"tags"`
	TimeBucket   string            `json:"versionStateTimeBucket"`
}

type buildSummary struct {
	ImageARN              string        `json:"imageArn"`
	ImageVersion          string        `json:"imageVersion"`
	ID                    string        `json:"buildId"`
	State                 catalog.State `json:"buildState"`
	Architecture          string        `json:"architecture"`
	Chipset               string        `json:"chipset"`
	Generation            string        `json:"chipsetGeneration"`
	StateReason           nullable      `json:"stateReason"`
	CreatedAt             timestamp     `json:"createdAt"`
	TerminationReasonCode nullable      `json:"terminationReasonCode"`
}

type buildOutput struct {
	buildSummary
	SnapshotBuild *snapshotSizes `json:"snapshotBuild"`
}

type snapshotSizes struct {
	Memory *int64 `json:"memorySnapshotSizeInBytes"`
	Code   int64  `json:"codeInstallSizeInBytes"`
	Disk   *int64 `json:"diskSnapshotSizeInBytes"`
}

func versionOf(image catalog.Image, version catalog.Version) versionOutput {
	output := versionOutput{
		Config: wireConfig(version.Config), ImageARN: image.ARN, ImageVersion: version.Name,
		State: version.State, Status: version.Status,
		CreatedAt: timestamp(version.CreatedAt), UpdatedAt: timestamp(version.UpdatedAt),
		Tags:       tagsOrNull(image.Tags),
		TimeBucket: fmt.Sprint(version.State, "#", version.UpdatedAt.UTC().Format("06010215")),
	}
	if failure := version.Failure; failure != nil && (failure.OfArtifact || failure.Reason == catalog.Cancelled) {
		output.StateReason = nullable(failure.Reason)
	}
	return output
}

func buildOf(image catalog.Image, version *catalog.Version, build catalog.Build) buildSummary {
	summary := buildSummary{
		ImageARN: image.ARN, ImageVersion: version.Name, ID: build.ID, State: version.BuildState(),
		Architecture: build.Architecture, Chipset: build.Chipset, Generation: build.Generation,
		CreatedAt: timestamp(version.CreatedAt),
	}
	if version.Failure != nil {
		summary.StateReason = nullable(version.Failure.Reason)
	}
	return summary
}

func (s *server) version(c call, in versionInput) (catalog.Image, *catalog.Version, error) {
	imageARN, err := s.Control.ImageARN(c.Call, in.ImageIdentifier)
	if err != nil {
		return catalog.Image{}, nil, err
	}
	return s.Catalog.Version(imageARN, in.ImageVersion)
}

func (s *server) getVersion(c call, in versionInput) (versionOutput, error) {
	image, version, err := s.version(c, in)
	if err != nil {
		return versionOutput{}, err
	}
	return versionOf(image, *version), nil
}

func (s *server) listVersions(c call, in versionInput) (page[versionOutput], error) {
	image, err := s.image(c, in.ImageIdentifier)
	if err != nil {
		return page[versionOutput]{}, err
	}
	return paginate(in.pageInput, image.Versions,
		func(version catalog.Version) string { return paging.Position(version.CreatedAt, version.Name) },
		func(version catalog.Version) versionOutput { return versionOf(image, version) })
}

func (s *server) updateVersion(c call, in versionInput) (versionOutput, error) {
	image, version, err := s.version(c, in)
	if err == nil {
		version, err = s.Catalog.SetStatus(c.request.Context(), image.ARN, version.Name, in.Status)
	}
	if err != nil {
		return versionOutput{}, err
	}
	return versionOf(image, *version), nil
}

func (s *server) deleteVersion(c call, in versionInput) (output deleteOutput, err error) {
	output.State = catalog.Deleting
	output.ImageIdentifier, err = s.Control.ImageARN(c.Call, in.ImageIdentifier)
	if err == nil {
		output.ImageVersion, err = s.Catalog.DeleteVersion(c.request.Context(), output.ImageIdentifier, in.ImageVersion)
	}
	return output, err
}

func (s *server) listBuilds(c call, in versionInput) (page[buildSummary], error) {
	image, version, err := s.version(c, in)
	if err != nil {
		return page[buildSummary]{}, err
	}
	differs := func(filter, value string) bool { return filter != "" && filter != value }
	matching := slices.DeleteFunc(slices.Clone(version.Builds), func(build catalog.Build) bool {
		return differs(in.Architecture, build.Architecture) || differs(in.Chipset, build.Chipset) || differs(in.Generation, build.Generation)
	})
	return paginate(in.pageInput, matching,
		func(build catalog.Build) string { return build.Generation + build.Chipset },
		func(build catalog.Build) buildSummary { return buildOf(image, version, build) })
}

func (s *server) getBuild(c call, in versionInput) (buildOutput, error) {
	image, version, err := s.version(c, in)
	if err != nil {
		return buildOutput{}, err
	}
	i := slices.IndexFunc(version.Builds, func(build catalog.Build) bool { return build.ID == in.BuildID })
	if i < 0 {
		return buildOutput{}, fault.NotFound.Errorf("Build not found for MicroVMImageID: %s, VersionID: %s, BuildID: %s", image.ARN, in.ImageVersion, in.BuildID)
	}
	output := buildOutput{buildSummary: buildOf(image, version, version.Builds[i])}
	if sizes := version.Sizes; sizes != nil && version.Failure != nil {
		output.SnapshotBuild = &snapshotSizes{Code: sizes.Code}
	} else if sizes != nil {
		// What the app wrote before the snapshot is saved with its memory, so the disk is the image.
		output.SnapshotBuild = &snapshotSizes{Memory: &sizes.Memory, Code: sizes.Code, Disk: &sizes.Code}
	}
	return output, nil
}
