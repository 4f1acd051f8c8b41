//go:build !linux

package worker

import (
	"context"
	"io"
)

// Supervise does nothing where no worker can run.
func Supervise(context.Context, io.Writer) (supervised bool, _ error) { return false, nil }
