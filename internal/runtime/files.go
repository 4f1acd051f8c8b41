package runtime

import (
	"context"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// Files is the part of a [Guest] that reaches its files.
type Files interface {
	// ReadFiles gives sink what the guest sends for a path, which may be anything.
	// The guest's refusal is a [*guest.Failure].
	ReadFiles(ctx context.Context, transfer guest.Transfer, path string, sink tree.Sink) error
	// WriteFiles is the reverse of ReadFiles.
	WriteFiles(ctx context.Context, transfer guest.Transfer, path string, source tree.Source) error
}
