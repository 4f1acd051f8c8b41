package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Image is one that was built, or one that holds saves.
type Image struct {
	Name  string `json:"imageName"`
	ARN   string `json:"imageArn"`
	State string `json:"state"`
	Saved bool   `json:"saved"`
	// Owner is the key that made its first save, and Origin the ARN of the built image that its latest descends from.
	Owner  string `json:"owner,omitempty"`
	Origin string `json:"originImageArn,omitempty"`
	// Version is the one that a launch gets. Versions are all of them, oldest first.
	Version  string   `json:"imageVersion,omitempty"`
	Versions []string `json:"imageVersions"`
	// Bytes is the size of Version's disk and snapshot, part of which other images may share.
	Bytes     int64     `json:"bytes"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// Images returns the images and saves that the key may launch, by name.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	var listed struct {
		Images []Image `json:"images"`
	}
	err := c.call(ctx, http.MethodGet, "/images", nil, &listed)
	return listed.Images, err
}

// RemoveImage deletes an image, given by name or ARN, or only one version if that is not empty. It is refused while a MicroVM uses it.
func (c *Client) RemoveImage(ctx context.Context, image, version string) error {
	path := "/images/" + url.PathEscape(image)
	if version != "" {
		path += "?" + url.Values{"version": {version}}.Encode()
	}
	return c.call(ctx, http.MethodDelete, path, nil, nil)
}

// Usage is what a key holds, and may hold.
type Usage struct {
	MicroVMs  Use `json:"microvms"`
	Saves     Use `json:"saves"`
	MemoryMiB Use `json:"memoryMiB"`
	DiskMiB   Use `json:"diskMiB"`
	// LaunchesPerMinute is zero if there is no limit.
	LaunchesPerMinute int `json:"launchesPerMinute,omitempty"`
}

// Use is one of a key's holdings. Quota is zero if there is no limit.
type Use struct {
	Used  int `json:"used"`
	Quota int `json:"quota,omitempty"`
}

// Usage returns the key's use against its quotas.
func (c *Client) Usage(ctx context.Context) (usage Usage, err error) {
	err = c.call(ctx, http.MethodGet, "/usage", nil, &usage)
	return usage, err
}
