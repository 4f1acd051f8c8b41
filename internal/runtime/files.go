package runtime

import (
	"context"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// Files is the part of a [Guest] that reaches its files.
type Files interface {
	// CallFiles makes a request that sends no file, and gives sink the guest's answer, which may be anything.
	// The guest's refusal is a [*guest.Failure]. If its init lacks any part of the request, that is [guest.OldInit]'s, and nothing is done.
	CallFiles(ctx context.Context, request guest.FileRequest, sink tree.Sink) error
	// SendFiles is CallFiles for a request that sends files.
	SendFiles(ctx context.Context, request guest.FileRequest, source tree.Source) error
	// WatchFiles is CallFiles for a [guest.Watch], and always ends with an error. It first calls take with no events, once the watch is in place.
	WatchFiles(ctx context.Context, request guest.FileRequest, take func([]guest.FileEvent) error) error
}
