package wire

import "time"

// Images are all that the caller may launch, by name.
type Images struct {
	Images []ListedImage `json:"images"`
}

// ListedImage is an image that was built, or one that holds saves.
type ListedImage struct {
	Name  string `json:"imageName"`
	ARN   string `json:"imageArn"`
	State State  `json:"state"`
	Saved bool   `json:"saved"`
	// Owner is the key that made its first save, and Origin the built image that its latest descends from.
	Owner  string `json:"owner,omitempty"`
	Origin string `json:"originImageArn,omitempty"`
	// Version is the one that a launch gets. Versions are all of them, oldest first.
	Version  string   `json:"imageVersion,omitempty"`
	Versions []string `json:"imageVersions"`
	// Bytes is the size of Version's disk and snapshot, part of which other images may share.
	Bytes     int64     `json:"bytes"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// Usage is what the caller holds, and may hold.
type Usage struct {
	MicroVMs          Use `json:"microvms"`
	Saves             Use `json:"saves"`
	MemoryMiB         Use `json:"memoryMiB"`
	DiskMiB           Use `json:"diskMiB"`
	LaunchesPerMinute int `json:"launchesPerMinute,omitempty"`
}

// Use has no Quota if there is no limit.
type Use struct {
	Used  int `json:"used"`
	Quota int `json:"quota,omitempty"`
}
