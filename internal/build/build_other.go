//go:build !linux

package build

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("the built-in image builder needs Linux: run sandpit on a Linux machine or in a Linux VM")

// Init does nothing: only Linux has a builder process.
func Init() {}

// Build fails: the builder needs Linux.
func (*Builder) Build(context.Context, Request) (*Image, error) { return nil, errNeedsLinux }

// MakeDraft fails: only the disks of the built-in builder have drafts.
func MakeDraft(context.Context, string, string) error { return errNeedsLinux }

// CacheSize is zero: only Linux has a build cache.
func (*Builder) CacheSize(context.Context) (int64, error) { return 0, nil }

// Clear does nothing: only Linux has a build cache.
func (*Builder) Clear(context.Context) error { return nil }
