package logs

import (
	"context"
	"time"
)

// Archive is where lines are read from: a [*Store], whose methods say what each must do, or a fleet's database.
type Archive interface {
	Newest(ctx context.Context) (int64, error)
	Narrow(ctx context.Context, r Range) (Range, error)
	Page(ctx context.Context, r Range) (entries []Entry, more bool, err error)
	Authors(ctx context.Context, sources []string, prefix string) ([]Author, error)
	Retain(ctx context.Context, source string, retention time.Duration) error
	Expire(ctx context.Context) error
}
