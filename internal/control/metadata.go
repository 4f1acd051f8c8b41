package control

import (
	"maps"
	"slices"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxMetadataPairs, maxMetadataBytes = 200, 32 << 10

func checkMetadata(metadata map[string]string) error {
	bytes := 0
	for key, value := range metadata {
		bytes += len(key) + len(value)
	}
	if len(metadata) > maxMetadataPairs || bytes > maxMetadataBytes {
		return fault.Invalid.Errorf("Metadata may have at most %d pairs, of %d bytes in all. Write larger values to files.", maxMetadataPairs, maxMetadataBytes)
	}
	return nil
}

// splitMetadata keeps from the labels what their rules forbid, since labels are indexed and printed.
func splitMetadata(metadata map[string]string) (labels, annotations map[string]string) {
	labels, annotations = map[string]string{}, map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if value := metadata[key]; len(labels) < maxLabels && checkLabels(map[string]string{key: value}) == nil {
			labels[key] = value
		} else {
			annotations[key] = value
		}
	}
	return labels, annotations
}

// Metadata is the reverse of [LaunchRequest.Metadata].
func Metadata(vm *engine.Handle) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, vm.Labels)
	maps.Copy(metadata, vm.Annotations)
	return metadata
}
