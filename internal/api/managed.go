package api

import (
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// baseReleased is when the service came out. It stands for the dates of the base and all of its versions.
var baseReleased = timestamp(time.Date(2026, time.June, 22, 0, 0, 0, 0, time.UTC))

type managedImage struct {
	ARN       string    `json:"imageArn"`
	CreatedAt timestamp `json:"createdAt"`
	UpdatedAt timestamp `json:"updatedAt"`
}

type managedVersion struct {
	managedImage
	Version string                  `json:"imageVersion"`
	Status  string                  `json:"status"`
	CPUs    []wire.CPUConfiguration `json:"supportedCpuConfigurations"`
}

func itself(name string) string { return name }

func managedImageOf(imageARN string) managedImage {
	return managedImage{imageARN, baseReleased, baseReleased}
}

func listManagedImages(c call, in pageInput) (page[managedImage], error) {
	return paginate(in, []string{arn.BaseImage(c.Region)}, itself, managedImageOf)
}

func listManagedVersions(c call, in versionInput) (page[managedVersion], error) {
	if !strings.HasPrefix(in.ImageIdentifier, "arn:") {
		return page[managedVersion]{}, fault.Invalid.Errorf("Invalid ARN format: %s", in.ImageIdentifier)
	}
	var versions []string // an unknown base has none, which is no error
	if in.ImageIdentifier == arn.BaseImage(c.Region) {
		versions = arn.BaseVersions
	}
	return paginate(in.pageInput, versions, itself, func(name string) managedVersion {
		cpus := []wire.CPUConfiguration{{Architecture: catalog.ARM}}
		if name >= catalog.FirstX86Base {
			cpus = append(cpus, wire.CPUConfiguration{Architecture: catalog.X86})
		}
		return managedVersion{managedImageOf(in.ImageIdentifier), name, "AVAILABLE", cpus}
	})
}
