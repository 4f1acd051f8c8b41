package database

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sandpit/sandpit/internal/util/fault"
)

const downMessage = "The fleet's database is not available. Try again shortly."

// ErrDown matches the error of every call that PostgreSQL did not answer, or could not serve for now.
var ErrDown = fault.Unavailable.Errorf(downMessage)

// outage is a cause that matches [ErrDown].
type outage struct{ error }

func (outage) Is(target error) bool { return target == ErrDown }

func down(cause error) error { return fault.Unavailable.Because(outage{cause}, downMessage) }

// outageCodes are prefixes from https://www.postgresql.org/docs/current/errcodes-appendix.html.
var outageCodes = []string{
	"08",    // the connection
	"25006", // read-only, as after a failover
	"25P03", // idle in a transaction for too long
	"53",    // no disk, memory or connections left
	"57",    // cancelled, or shutting down
	"58",    // the server's I/O
}

func isOutage(err error) bool {
	if err == nil || errors.Is(err, ErrDown) {
		return false
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return slices.ContainsFunc(outageCodes, func(code string) bool { return strings.HasPrefix(refusal.Code, code) })
	}
	if _, ok := errors.AsType[net.Error](err); ok { // or a context's deadline
		return true
	}
	return errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// Violates reports whether err is a violation of the constraint or unique index of that name.
func Violates(err error, constraint string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(refusal.Code, "23") && refusal.ConstraintName == constraint
}
